"""What each op of the table is in PyTorch, on inputs like those that `operators/` gives burn."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import pytorch_models
from families import STEPS
from table import Case

Outputs = Sequence[Tensor]
Function = Callable[..., Any]
# torch.compile, or the identity.
Compiler = Callable[[Function], Function]

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i32": torch.int32,
    "bool": torch.bool,
}

# The error allowed, as a share of a value's size plus the typical size in its tensor.
TOLERANCES = {"f32": 1e-4, "f16": 4e-3, "bf16": 3e-2, "i32": 0.0, "bool": 0.0}
# cuDNN may choose TF32, Winograd or FFT, and every element is compared.
CONV_TOLERANCE = 1e-2
REFERENCE_SCORES = 1 << 29
MODEL_TOLERANCE = 3e-2
# The weights of an interpolation come from coordinates in f32.
INTERPOLATION_TOLERANCE = 1e-3

# That of operators/workloads/product.rs.
DECODING = 16

# That of operators/workloads/logits.rs.
SEQUENCES = 8

# Each takes the input, then the case's axis if it has one.
REDUCTIONS: dict[str, Function] = {
    # Without a dtype, PyTorch would first widen integers to 64 bits.
    "sum_all": lambda x: x.sum(dtype=x.dtype),
    "mean_all": lambda x: x.mean(),
    "max_all": lambda x: x.max(),
    "min_all": lambda x: x.min(),
    "max_abs_all": lambda x: torch.linalg.vector_norm(x, math.inf),
    "sum_dim": lambda x, axis: x.sum(axis, dtype=x.dtype),
    "mean_dim": lambda x, axis: x.mean(axis),
    "prod_dim": lambda x, axis: x.prod(axis),
    "max_dim": lambda x, axis: x.amax(axis),
    "min_dim": lambda x, axis: x.amin(axis),
    "max_abs_dim": lambda x, axis: torch.linalg.vector_norm(x, math.inf, axis),
    "argmax": lambda x, axis: x.argmax(axis),
    "argmin": lambda x, axis: x.argmin(axis),
    "max_dim_with_indices": lambda x, axis: tuple(x.max(axis)),
    "any_dim": lambda x, axis: x.any(axis),
    "all_dim": lambda x, axis: x.all(axis),
    "sum_chan": lambda x: x.sum((0, 2, 3)),
    "var": lambda x, axis: x.var(axis),
    "l2_norm": lambda x, axis: torch.linalg.vector_norm(x, 2, axis),
    "exp_sum_dim": lambda x, axis: x.exp().sum(axis),
}

# For a second operand of [rows, columns], the shape of its tensor and the view of that.
VIEWS: dict[str, tuple[Function, Function]] = {
    "": (lambda rows, columns: [rows, columns], lambda b: b),
    "transposed": (lambda rows, columns: [columns, rows], lambda b: b.T),
    "broadcast": (lambda _, columns: [1, columns], lambda b: b),
    "expanded": (lambda _, columns: [1, columns], lambda b: b.expand(b.shape[1], -1)),
    "sliced": (lambda rows, columns: [rows, columns + 1], lambda b: b[:, 1:]),
    "flipped": (lambda rows, columns: [rows, columns], lambda b: b.flip(1)),
}


@dataclass
class Workload:
    call: Callable[[], Outputs]
    # The last outputs of the first call, computed eagerly in 64 bits.
    reference: Callable[[], Outputs]
    tolerance: float
    input_bytes: int | None = None
    flops: float | None = None


class Inputs:
    """Makes random inputs of one case's shape and dtype."""

    def __init__(self, case: Case, device: str) -> None:
        self.shape = case.sizes
        self.params = [int(param) for param in case.params.split(",") if param]
        self.dtype = DTYPES[case.dtype]
        self.device = device

    def uniform(self, bound: float = 1.0, centre: float = 0.0, shape: Sequence[int] = ()) -> Tensor:
        draws = torch.empty(shape or self.shape, device=self.device)
        return draws.uniform_(centre - bound, centre + bound).to(self.dtype)

    def mask(self, share: float, shape: Sequence[int]) -> Tensor:
        return torch.rand(shape, device=self.device) < share

    def targets(self, classes: int, shape: Sequence[int]) -> Tensor:
        return torch.randint(classes, shape, device=self.device)

    def along_axis(self) -> Tensor:
        """Indices into the axis that the params name, as many as they say for each lane."""
        axis, count = self.params
        return self.targets(self.shape[axis], [*self.shape[:axis], count, *self.shape[axis + 1 :]])

    def for_reduction(self, op: str) -> Tensor:
        if self.dtype == torch.bool:
            # At this density, half of the results are true.
            rare = math.log(2) / self.shape[self.params[0]]
            return self.mask(rare if op == "any_dim" else 1 - rare, self.shape)
        if "max" in op or "min" in op:
            spread = 1.0 if self.dtype.is_floating_point else 1e6
            return (torch.randn(self.shape, device=self.device) * spread).to(self.dtype)
        if op == "prod_dim":
            return self.uniform(0.02, centre=1.0)
        return self.uniform(1.0 if self.dtype.is_floating_point else 100.0)


def build(case: Case, device: str, compiler: Compiler) -> Workload:
    inputs = Inputs(case, device)
    name, _, pass_ = case.op.rpartition("_")
    if name in pytorch_models.NAMES:
        model = pytorch_models.network(name)
        model.to(device, inputs.dtype, memory_format=torch.channels_last).train(pass_ == "train")
        return (train if pass_ == "train" else infer)(model, inputs, compiler)
    if name in STEPS or case.op.endswith("_norm_train"):
        # That module imports this one.
        import pytorch_steps

        return pytorch_steps.build(case, inputs, compiler)
    if case.op in ("conv", "conv_input", "conv_weights", "conv_train"):
        return conv(inputs, compiler, case)
    if case.op == "transformer_train":
        return transformer(inputs, compiler)
    if case.op.startswith("product"):
        return product(inputs, compiler, case)
    if case.op.startswith("attention"):
        return attention(inputs, compiler, case)
    if case.op.startswith("linear"):
        return linear(inputs, compiler, case)
    if case.op.startswith("matmul"):
        return matmul(inputs, compiler, case)
    if case.op.startswith(("nearest", "bilinear", "bicubic")):
        return interpolate(inputs, compiler, case)
    if case.op.startswith(("max_pool", "avg_pool")):
        return pool(inputs, compiler, case)
    if case.op.startswith(("embedding", "gather")):
        return lookup(inputs, compiler, case)
    op = case.op.removesuffix("_split")
    function, tensors = memory_bound(op, inputs)
    leaves = 1 if op.endswith("_train") else 0
    if leaves:
        function, tensors[0] = of_sequences(function, tensors[0])
    workload = of_function(function, tensors, leaves, compiler, TOLERANCES[case.dtype])
    workload.input_bytes = sum(tensor.nbytes for tensor in tensors)
    return workload


def of_sequences(loss: Function, logits: Tensor) -> tuple[Function, Tensor]:
    """The same loss, of logits that it reshapes from three axes as a language model does."""
    sequences = max(count for count in range(1, SEQUENCES + 1) if len(logits) % count == 0)
    leaf = logits.unflatten(0, (sequences, -1)).clone()
    return lambda x, *others: loss(x.flatten(0, 1), *others), leaf


def matmul(inputs: Inputs, compiler: Compiler, case: Case) -> Workload:
    (rows, columns), (own, view) = inputs.shape, VIEWS[case.op.partition("_")[2]]
    shapes = (inputs.shape, own(columns, columns))
    tensors = [inputs.uniform(50, centre=50, shape=shape) for shape in shapes]
    tolerance = max(TOLERANCES[case.dtype], CONV_TOLERANCE)
    workload = of_function(lambda a, b: a @ view(b), tensors, 0, compiler, tolerance)
    workload.flops = 2 * rows * columns * columns
    return workload


def product(inputs: Inputs, compiler: Compiler, case: Case) -> Workload:
    *batch, rows, depth, columns = inputs.shape

    def operand(down: int, across: int, mark: str) -> Tensor:
        if mark in case.op:
            return inputs.uniform(shape=[*batch, across, down]).mT
        return inputs.uniform(shape=[*batch, down, across])

    tensors = [operand(rows, depth, "_tn"), operand(depth, columns, "_nt")]
    tolerance = max(TOLERANCES[case.dtype], 0 if case.op.endswith("_full") else CONV_TOLERANCE)
    workload = of_function(torch.matmul, tensors, 0, compiler, tolerance)
    if rows <= DECODING:
        workload.input_bytes = sum(tensor.nbytes for tensor in tensors)
    else:
        workload.flops = 2 * math.prod(inputs.shape)
    return workload


def attention(inputs: Inputs, compiler: Compiler, case: Case) -> Workload:
    (batch, heads, length, depth), is_causal = inputs.shape, inputs.params == [1]
    queries = 1 if case.op == "attention_decode" else length
    operands = [(queries, 2.0), (length, 2.0), (length, 1.0)]
    tensors = [
        inputs.uniform(bound, shape=[batch, count, heads, depth]).transpose(1, 2)
        for count, bound in operands
    ]

    def fused(*operands: Tensor) -> Tensor:
        q, k, v = operands
        return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    def of_rows(first: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        seen = torch.ones(q.shape[2], length, dtype=torch.bool, device=q.device)
        return functional.scaled_dot_product_attention(
            q, k, v, seen.tril(first) if is_causal else None
        )

    def attend(*operands: Tensor) -> Tensor:
        if operands[0].dtype != torch.float64:
            return fused(*operands)
        # The reference has room for the scores of some rows at a time.
        q, k, v = operands
        rows = max(1, REFERENCE_SCORES // (batch * heads * length))
        parts = [
            checkpoint(of_rows, rows * at, part, k, v, use_reentrant=False)
            for at, part in enumerate(q.split(rows, dim=2))
        ]
        return torch.cat(parts, dim=2)

    def loss(q: Tensor, k: Tensor, v: Tensor, m: Tensor) -> Tensor:
        return (attend(q, k, v) * m).sum()

    # The first rows of a causal call are far larger than the typical one, and so are their errors.
    tolerance = 3 * max(TOLERANCES[case.dtype], CONV_TOLERANCE)
    flops = math.prod(inputs.shape) * length * (2 if is_causal else 4)
    if case.op == "attention_train":
        workload = of_function(loss, [*tensors, inputs.uniform()], 3, compiler, tolerance)
        workload.flops = 3.5 * flops
        return workload
    workload = of_function(attend, tensors, 0, compiler, tolerance)
    if queries == 1:
        workload.input_bytes = sum(tensor.nbytes for tensor in tensors)
    else:
        workload.flops = flops
    return workload


def linear(inputs: Inputs, compiler: Compiler, case: Case) -> Workload:
    """The weights lie as PyTorch's `Linear` keeps them."""
    *batch, depth, columns = inputs.shape
    shapes = [[*batch, depth], [columns, depth], [columns]]
    tensors = [inputs.uniform(shape=shape) for shape in shapes]
    tolerance, weights = max(TOLERANCES[case.dtype], CONV_TOLERANCE), [*batch, columns]

    def activated(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.gelu(functional.linear(x, weight, bias))

    def loss(x: Tensor, weight: Tensor, bias: Tensor, m: Tensor) -> Tensor:
        return (functional.linear(x, weight, bias) * m).sum()

    def quantized(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return activated(x, weight.to(x.dtype) / 128, bias)

    if case.op.endswith("_quantized"):
        tensors[1] = (tensors[1] * 127).to(torch.int8)
        workload = of_function(quantized, tensors, 0, compiler, tolerance)
    elif case.op == "linear_gelu":
        workload = of_function(activated, tensors, 0, compiler, tolerance)
    else:
        tensors.append(inputs.uniform(shape=weights))
        workload = of_function(loss, tensors, 3, compiler, tolerance)
    workload.flops = (6 if case.op == "linear_train" else 2) * math.prod(inputs.shape)
    return workload


def memory_bound(op: str, inputs: Inputs) -> tuple[Function, list[Tensor]]:
    """A function and its arguments. For a `_train` op the function is the loss."""
    shape, params, uniform = inputs.shape, inputs.params, inputs.uniform
    if (name := op.removesuffix("_permuted")) in REDUCTIONS:
        reduce, x = REDUCTIONS[name], inputs.for_reduction(name)
        if name != op:
            reverse = list(reversed(range(x.dim())))
            x = x.permute(reverse).contiguous().permute(reverse)
        return lambda x: reduce(x, *params), [x]

    match op:
        case "mul_sum_dim":
            return lambda a, b: (a * b).sum(params[0]), [uniform(), uniform()]
        case "softmax":
            return lambda x: x.softmax(params[0]), [uniform(2)]
        case "log_softmax":
            return lambda x: x.log_softmax(params[0]), [uniform(2)]
        case "softmax_masked":
            mask = inputs.mask(0.25, [shape[0], 1, *shape[2:]])
            return lambda x, m: (x / 8).masked_fill(m, -1e4).softmax(3), [uniform(8), mask]
        case "softmax_train":
            weights = uniform(0.5, centre=0.5)
            return lambda x, w: (x.softmax(params[0]) * w).sum(), [uniform(2), weights]
        case "mse":
            return functional.mse_loss, [uniform(), uniform()]
        case "ce" | "ce_train":
            return functional.cross_entropy, [uniform(2), inputs.targets(shape[1], shape[:1])]
        case "ce_smoothed":
            tensors = [uniform(2), inputs.targets(shape[1], shape[:1])]
            return lambda x, t: functional.cross_entropy(x, t, label_smoothing=0.1), tensors
        case "permute":
            return lambda x: x.permute(params).reshape(-1), [uniform(50, centre=50)]
        case "flip":
            return lambda x: x.flip(1), [uniform()]
        case _ if op.startswith("add"):
            own, view = VIEWS[op.partition("_")[2]]
            tensors = [uniform(50, centre=50, shape=size) for size in (shape, own(*shape))]
            return lambda a, b: a + view(b), tensors
        case "empty_op":
            return torch.clone, [uniform()]
        # PyTorch takes float targets where burn takes integers, of the same size.
        case "bce" | "bce_train":
            targets = inputs.targets(2, shape).to(inputs.dtype)
            return functional.binary_cross_entropy, [uniform(0.48, centre=0.5), targets]
        case "bce_logits" | "bce_logits_train":
            targets = inputs.targets(2, shape).to(inputs.dtype)
            return functional.binary_cross_entropy_with_logits, [uniform(2), targets]
        case "layer_norm":
            tensors = [uniform(), uniform(shape=shape[1:]), uniform(shape=shape[1:])]
            return lambda x, gain, shift: functional.layer_norm(x, shape[1:], gain, shift), tensors
        case "rms_norm":
            tensors = [uniform(), uniform(shape=shape[1:])]
            return lambda x, gain: functional.rms_norm(x, shape[1:], gain, eps=1e-5), tensors
        case "group_norm" | "group_norm_channels_last":
            tensors = [uniform(), uniform(shape=shape[1:2]), uniform(shape=shape[1:2])]
            if op != "group_norm":
                tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)
            return lambda x, gain, shift: functional.group_norm(x, params[0], gain, shift), tensors
        case "scatter_add":
            axis, indices = params[0], inputs.along_axis()
            tensors = [uniform(), indices, uniform(shape=indices.shape)]
            return lambda x, indices, values: x.scatter_add(axis, indices, values), tensors
        case "scatter_nd_add":
            values = uniform(shape=[params[0], shape[1]])
            tensors = [uniform(), inputs.targets(shape[0], params), values]
            return lambda x, rows, values: x.index_add(0, rows, values), tensors
        case "topk":
            return lambda x: x.topk(params[0]).values, [uniform(2)]
        case "sort":
            return lambda x: x.sort(descending=True).values, [uniform(2)]
    raise ValueError(f"there is no op `{op}`")


def of_function(
    function: Function, tensors: list[Tensor], leaves: int, compiler: Compiler, tolerance: float
) -> Workload:
    """Calls `function`, and takes its gradient in the first `leaves` of its arguments."""

    def run(function: Function, tensors: list[Tensor]) -> Outputs:
        result = function(*tensors)
        if leaves:
            return (result.detach(), *torch.autograd.grad(result, tensors[:leaves]))
        return result if isinstance(result, tuple) else (result,)

    def reference() -> Outputs:
        return run(function, [widened(tensor) for tensor in tensors])

    for leaf in tensors[:leaves]:
        leaf.requires_grad_()
    compiled = compiler(function)
    return Workload(lambda: run(compiled, tensors), reference, tolerance)


def widened(x: Tensor) -> Tensor:
    if x.dtype == torch.bool:
        return x
    return x.double() if x.is_floating_point() else x.long()


def conv(inputs: Inputs, compiler: Compiler, case: Case) -> Workload:
    batch, channels, *image = inputs.shape
    filters, kernel, stride, padding, groups = inputs.params
    output = [batch, filters, *((size + 2 * padding - kernel) // stride + 1 for size in image)]
    taps = channels // groups * kernel * kernel
    tolerance = max(CONV_TOLERANCE, TOLERANCES[case.dtype])

    x = inputs.uniform()
    if channels > 3:
        x = channels_last(x)
    weight_shape = [filters, channels // groups, kernel, kernel]
    w = channels_last(inputs.uniform(taps**-0.5, shape=weight_shape))

    def forward(x: Tensor, w: Tensor) -> Tensor:
        return functional.conv2d(x, w, None, stride, padding, 1, groups)

    flops = 2.0 * math.prod(output) * taps
    if case.op == "conv":
        workload = of_function(forward, [x, w], 0, compiler, tolerance)
        workload.flops = flops
        return workload

    m = channels_last(inputs.uniform(shape=output))
    if case.op != "conv_train":
        wanted = [case.op == "conv_input", case.op == "conv_weights", False]
        options = (None, [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], groups, wanted)
        backward, place = torch.ops.aten.convolution_backward.default, wanted.index(True)
        workload = of_function(
            lambda x, w, m: backward(m, x, w, *options)[place], [x, w, m], 0, compiler, tolerance
        )
        workload.flops = flops
        return workload

    workload = weighted_sum(forward, [x, w, m], 2, compiler, tolerance)
    workload.flops = 3 * flops
    return workload


def weighted_sum(
    function: Function, tensors: list[Tensor], leaves: int, compiler: Compiler, tolerance: float
) -> Workload:
    """`(function(...) * m).sum()` and its gradients, where `m` is the last of `tensors`."""

    def loss(*tensors: Tensor) -> Tensor:
        return (function(*tensors[:-1]) * tensors[-1]).sum()

    workload = of_function(loss, tensors, leaves, compiler, tolerance)
    # The loss can cancel to near 0, where no relative bound holds; the gradients are compared.
    with_loss = workload.reference
    workload.reference = lambda: with_loss()[1:]
    return workload


def interpolate(inputs: Inputs, compiler: Compiler, case: Case) -> Workload:
    op = case.op.removesuffix("_row_major")
    mode, size = op.removesuffix("_backward"), inputs.params[:2]
    aligned = {} if mode == "nearest" else {"align_corners": bool(inputs.params[2])}
    backward = getattr(torch.ops.aten, f"upsample_{mode}2d_backward").default

    def function(given: Tensor) -> Tensor:
        if op == mode:
            return functional.interpolate(given, size, mode=mode, **aligned)
        return backward(given, size, inputs.shape, **aligned)

    given = inputs.uniform(shape=inputs.shape if op == mode else [*inputs.shape[:2], *size])
    if op == case.op:
        given = channels_last(given)
    tolerance = max(INTERPOLATION_TOLERANCE, TOLERANCES[case.dtype])
    workload = of_function(function, [given], 0, compiler, tolerance)
    workload.input_bytes = given.nbytes
    return workload


def pool(inputs: Inputs, compiler: Compiler, case: Case) -> Workload:
    pooled = functional.max_pool2d if case.op.startswith("max") else functional.avg_pool2d
    tensors, tolerance = [channels_last(inputs.uniform())], TOLERANCES[case.dtype]

    def forward(x: Tensor) -> Tensor:
        return pooled(x, *inputs.params)

    if case.op.endswith("_train"):
        tensors.append(channels_last(inputs.uniform(shape=forward(tensors[0]).shape)))
        workload = weighted_sum(forward, tensors, 1, compiler, tolerance)
    else:
        workload = of_function(forward, tensors, 0, compiler, tolerance)
    workload.input_bytes = sum(tensor.nbytes for tensor in tensors)
    return workload


def lookup(inputs: Inputs, compiler: Compiler, case: Case) -> Workload:
    """Of the table, only the elements that are picked count as read."""
    if case.op == "gather":
        tensors = [inputs.uniform(), inputs.along_axis()]
    else:
        (*tokens, width), (vocabulary,) = inputs.shape, inputs.params
        tensors = [inputs.uniform(shape=[vocabulary, width]), inputs.targets(vocabulary, tokens)]

    def forward(table: Tensor, indices: Tensor) -> Tensor:
        if case.op == "gather":
            return table.gather(inputs.params[0], indices)
        return functional.embedding(indices, table)

    picked_bytes, tolerance = forward(*tensors).nbytes, TOLERANCES[case.dtype]
    if case.op.endswith("_train"):
        tensors.append(inputs.uniform())
        workload = weighted_sum(forward, tensors, 1, compiler, tolerance)
    else:
        workload = of_function(forward, tensors, 0, compiler, tolerance)
    workload.input_bytes = picked_bytes + sum(tensor.nbytes for tensor in tensors[1:])
    return workload


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def model_tolerance(inputs: Inputs) -> float:
    return MODEL_TOLERANCE * (1 if inputs.dtype == torch.float32 else 5)


def infer(model: Any, inputs: Inputs, compiler: Compiler) -> Workload:
    images, compiled = inputs.uniform(), compiler(model)

    def call() -> Outputs:
        with torch.no_grad():
            logits = compiled(images)
        return logits, logits[-1:]

    def reference() -> Outputs:
        with torch.no_grad():
            return (copy.deepcopy(model).double()(images[-1:].double()),)

    return Workload(call, reference, model_tolerance(inputs))


def train(model: Any, inputs: Inputs, compiler: Compiler) -> Workload:
    """One step of SGD. As for burn, the loss and the last gradient are checked from the logits."""
    (batch, _, height, width), images, compiled = inputs.shape, inputs.uniform(), compiler(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    bias = list(model.parameters())[-1]
    classes, pixels = inputs.targets(1000, [batch]), inputs.targets(2, [batch, height * width])
    pixels = pixels.float()
    latest: list[Tensor] = []

    def criterion(logits: Tensor) -> Tensor:
        if len(bias) == 1:
            return functional.binary_cross_entropy_with_logits(logits.float(), pixels)
        return functional.cross_entropy(logits, classes)

    def step() -> Outputs:
        logits = compiled(images)
        loss = criterion(logits)
        loss.backward()
        optimizer.step()
        latest[:], slopes = [logits.detach()], bias.grad
        # As in burn, no gradient outlives its step, so the gradients count in a step's memory.
        optimizer.zero_grad()
        return latest[0], loss.detach(), slopes

    def reference() -> Outputs:
        shift = torch.zeros_like(bias, dtype=torch.float64, requires_grad=True)
        loss = criterion(latest[0].double() + shift)
        return loss.detach(), *torch.autograd.grad(loss, shift)

    return Workload(step, reference, model_tolerance(inputs))


def transformer(inputs: Inputs, compiler: Compiler) -> Workload:
    """The model of `examples/transformer`, from PyTorch's own modules, with its fused attention."""
    (layers, width, tokens), context = inputs.params, inputs.shape[1]
    nn = torch.nn
    with torch.device(inputs.device):
        layer = nn.TransformerEncoderLayer(
            width, width // 64, 4 * width, dropout=0.1, activation="gelu", batch_first=True
        )
        encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        embedding, positions = nn.Embedding(tokens, width), nn.Embedding(context, width)
        head = nn.Linear(width, tokens)
        future = nn.Transformer.generate_square_subsequent_mask(
            context, torch.device(inputs.device)
        )
    modules = nn.ModuleList([encoder, embedding, positions, head])
    optimizer = torch.optim.Adam(modules.parameters(), lr=1e-4, fused=True)
    given, following = (inputs.targets(tokens, inputs.shape) for _ in range(2))
    sample: list[Tensor] = []

    def forward() -> tuple[Tensor, Tensor]:
        features = encoder(embedding(given) + positions.weight, future, is_causal=True)
        logits = head(features.flatten(0, 1))
        return functional.cross_entropy(logits, following.flatten()), logits[:8].detach().clone()

    compiled = compiler(forward)

    def step() -> Outputs:
        loss, rows = compiled()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        sample[:] = [rows]
        return (loss.detach(),)

    def reference() -> Outputs:
        """The targets are random, so the loss is near what any row gives on average over them."""
        return (sample[0].logsumexp(1).mean() - sample[0].mean(),)

    # The loss is about log(tokens), and the tolerance is a share of twice that.
    scatter = 0.02 + 4 / math.sqrt(given.numel())
    return Workload(step, reference, scatter / (2 * math.log(tokens)))
