"""The ops of steps.tsv in PyTorch: whole steps of models, and norms with their gradients."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import pytorch_step_models as models
from pytorch_workloads import (
    TOLERANCES,
    Compiler,
    Function,
    Inputs,
    Outputs,
    Workload,
    channels_last,
    model_tolerance,
    weighted_sum,
    widened,
)
from table import Case

# These are the constants of operators/workloads/steps.
CHECKED_TOKENS = 12
PREDICTED = 0.15
PAD = 0
CACHED_BOUND = 4.0
ADAMW = {"lr": 1e-4, "eps": 1e-5, "weight_decay": 1e-4}


def build(case: Case, inputs: Inputs, compiler: Compiler) -> Workload:
    shape, params = inputs.shape, inputs.params
    # The parameters are drawn on the device, which for a large model saves many seconds.
    with torch.device(inputs.device):
        match case.op:
            case "gpt_train" | "llama_train":
                model = (models.Gpt if case.op == "gpt_train" else models.Llama)(shape[1], *params)
                tokens, following = (inputs.targets(params[2], shape) for _ in range(2))
                return train(model, [tokens], following, cross_entropy, inputs, compiler)
            case "bert_train":
                return bert(inputs, compiler)
            case "vit_train":
                model = models.Vit(shape[1], shape[2] * shape[3], *params)
                images = channels_last(inputs.uniform())
                classes = inputs.targets(models.CLASSES, [shape[0], 1])
                return train(model, [images], classes, cross_entropy, inputs, compiler)
            case "diffusion_train" | "convnext_train":
                block = models.Diffusion if case.op == "diffusion_train" else models.ConvNext
                model = nn.Sequential(*(block(shape[1]) for _ in range(params[0])))
                x, target = (channels_last(inputs.uniform()) for _ in range(2))
                return train(model, [x], target, functional.mse_loss, inputs, compiler)
            case "llama_decode":
                return decode(inputs, compiler)
    return norm(case, inputs, compiler)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def bert(inputs: Inputs, compiler: Compiler) -> Workload:
    (batch, length), shape = inputs.shape, inputs.shape
    tokens, hidden = (inputs.targets(inputs.params[2], shape) for _ in range(2))
    ends = torch.linspace(length, min(length, CHECKED_TOKENS), batch).long()
    seen = torch.arange(length) < ends[:, None]
    hidden = hidden.where(seen & inputs.mask(PREDICTED, shape), PAD)

    def criterion(logits: Tensor, targets: Tensor) -> Tensor:
        """burn's mean counts the rows that it leaves out."""
        rows, classes = logits.flatten(0, 1), targets.flatten()
        return functional.cross_entropy(rows, classes, ignore_index=PAD, reduction="sum") / len(
            rows
        )

    model, given = models.Bert(length, *inputs.params), [tokens, inputs.targets(2, shape), seen]
    return train(model, given, hidden, criterion, inputs, compiler)


def train(
    model: Any,
    given: list[Tensor],
    targets: Tensor,
    criterion: Function,
    inputs: Inputs,
    compiler: Compiler,
) -> Workload:
    """One step of AdamW. Some outputs, the loss and the last bias's gradient are checked."""
    model.to(inputs.dtype, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW, fused=True)
    initial, bias = [copy.deepcopy(model)], list(model.parameters())[-1]

    def forward(model: Any, targets: Tensor, *given: Tensor) -> tuple[Tensor, Tensor]:
        output = model(*given)
        return criterion(output, targets), output.detach()[-1, :CHECKED_TOKENS].clone()

    compiled = compiler(forward)

    def step() -> Outputs:
        loss, sample = compiled(model, targets, *given)
        loss.backward()
        optimizer.step()
        slopes = bias.grad
        # As in burn, no gradient outlives its step, so the gradients count in a step's memory.
        optimizer.zero_grad()
        return sample, loss.detach(), slopes

    def reference() -> Outputs:
        wide = initial.pop().double().requires_grad_(False)
        bias = list(wide.parameters())[-1].requires_grad_()
        loss, sample = forward(wide, *map(widened, [targets, *given]))
        return sample, loss.detach(), *torch.autograd.grad(loss, bias)

    return Workload(step, reference, model_tolerance(inputs))


def decode(inputs: Inputs, compiler: Compiler) -> Workload:
    """Every call appends to the same caches, so that all are of one length."""
    (batch, length), (depth, width, vocabulary) = inputs.shape, inputs.params
    model = models.Llama(length + 1, *inputs.params).to(inputs.dtype).requires_grad_(False)
    shape = [batch, width // models.HEAD_WIDTH, length, models.HEAD_WIDTH]
    caches = [
        (inputs.uniform(CACHED_BOUND, shape=shape), inputs.uniform(CACHED_BOUND, shape=shape))
        for _ in range(depth)
    ]
    token = inputs.targets(vocabulary, [batch, 1])

    def forward() -> tuple[Tensor, Tensor, list[models.Cache]]:
        logits, longer = model.decode(token, caches)
        return logits.argmax(2), logits, longer

    compiled = compiler(forward)

    def call() -> Outputs:
        with torch.no_grad():
            following, logits, _ = compiled()
        return following.cpu(), logits

    def reference() -> Outputs:
        wide = [(keys.double(), values.double()) for keys, values in caches]
        return (copy.deepcopy(model).double().decode(token, wide)[0],)

    return Workload(call, reference, model_tolerance(inputs))


def norm(case: Case, inputs: Inputs, compiler: Compiler) -> Workload:
    channels = [inputs.shape[1 if case.op == "group_norm_train" else 2]]
    x = inputs.uniform(centre=0.5)
    leaves = [x, inputs.uniform(0.5, centre=1.0, shape=channels)]
    if case.op != "rms_norm_train":
        leaves.append(inputs.uniform(shape=channels))

    def forward(x: Tensor, *parameters: Tensor) -> Tensor:
        if case.op == "group_norm_train":
            return functional.group_norm(x, inputs.params[0], *parameters)
        function = functional.rms_norm if case.op == "rms_norm_train" else functional.layer_norm
        return function(x, channels, *parameters, eps=models.EPSILON)

    tensors = [*leaves, x + inputs.uniform()]
    workload = weighted_sum(forward, tensors, len(leaves), compiler, TOLERANCES[case.dtype])
    workload.input_bytes = sum(tensor.nbytes for tensor in tensors)
    return workload
