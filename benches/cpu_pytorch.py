"""The cases of benches/cpu in PyTorch, timed in the same way."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from table import Row

Call = Callable[[], object]


def start(threads: int) -> str:
    """Returns PyTorch's version."""
    torch.set_num_threads(threads)
    return str(torch.__version__)


def floats(*shape: int) -> torch.Tensor:
    return torch.rand(shape) * 0.9 + 0.05


def of_matrices(row: Row, rows: int, columns: int) -> Call:
    views: dict[str, tuple[tuple[int, int], Callable[[torch.Tensor], torch.Tensor]]] = {
        "plain": ((rows, columns), lambda x: x),
        "transposed": ((columns, rows), lambda x: x.t()),
        "sliced": ((rows, columns + 8), lambda x: x[:, 3:-5]),
        "stepped": ((rows, 2 * columns), lambda x: x[:, ::2]),
        "flipped": ((rows, columns), lambda x: x.flip(1)),
        "broadcast": ((1, columns), lambda x: x),
    }
    shape, view = views[row["view"]]
    x, y, gain, shift = floats(*shape), floats(rows, columns), floats(columns), floats(columns)
    if row["op"] == "int_add":
        x, y = (x * 1000).int(), (y * 1000).int()
    axis = int(row["axis"]) if row["axis"] else None
    targets, classes = (y > 0.5).float(), torch.randint(columns, (rows,))
    calls: dict[str, Call] = {
        "add": lambda: y + view(x),
        "int_add": lambda: y + view(x),
        "sub": lambda: y - view(x),
        "mul": lambda: y * view(x),
        "div": lambda: y / view(x),
        "copy": lambda: view(x).flatten(),
        "sum": lambda: view(x).sum(axis),
        "max": lambda: view(x).max() if axis is None else view(x).amax(axis),
        "argmax": lambda: view(x).argmax(axis),
        "softmax": lambda: x.softmax(axis),
        "log_softmax": lambda: x.log_softmax(axis),
        "gelu": lambda: functional.gelu(x),
        "matmul": lambda: y @ view(x),
        "layer_norm": lambda: functional.layer_norm(x, [columns], gain, shift),
        "bce": lambda: functional.binary_cross_entropy(x, targets),
        "bce_logits": lambda: functional.binary_cross_entropy_with_logits(x, targets),
        "cross_entropy": lambda: functional.cross_entropy(x, classes),
    }
    return calls[row["op"]]


def of_images(op: str, shape: list[int]) -> Call:
    images, channels = floats(*shape), shape[1]
    if op == "max_pool2d":
        return lambda: functional.max_pool2d(images, 2)
    groups = channels if op == "depthwise" else 1
    weight = floats(channels, channels // groups, 3, 3)
    return lambda: functional.conv2d(images, weight, padding=1, groups=groups)


def steps(modules: list[nn.Module], loss: Callable[[], torch.Tensor]) -> Call:
    optimiser = torch.optim.Adam(nn.ModuleList(modules).parameters(), lr=1e-4, fused=True)

    def step() -> None:
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()

    return step


def cnn(batch: int) -> Call:
    layers = []
    for channels, filters in [(1, 32), (32, 64)]:
        layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    body = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 7 * 7, 256), nn.ReLU())
    heads = [nn.Linear(256, 10), nn.Linear(256, 10)]
    images, labels = floats(batch, 1, 28, 28), torch.randint(10, (batch,))
    one_hot = functional.one_hot(labels, 10).float()

    def loss() -> torch.Tensor:
        features = body(images)
        binary = functional.binary_cross_entropy_with_logits(heads[1](features), one_hot)
        return functional.cross_entropy(heads[0](features), labels) + binary

    return steps([body, *heads], loss)


def transformer(batch: int, context: int, width: int, layers: int) -> Call:
    layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0.0, "gelu", batch_first=True)
    encoder, head = nn.TransformerEncoder(layer, layers), nn.Linear(width, 256)
    words, places = nn.Embedding(256, width), nn.Embedding(context, width)
    tokens, following = torch.randint(256, (2, batch, context))
    future = nn.Transformer.generate_square_subsequent_mask(context)

    def loss() -> torch.Tensor:
        x = encoder(words(tokens) + places(torch.arange(context)), future, is_causal=True)
        return functional.cross_entropy(head(x).flatten(0, 1), following.flatten())

    return steps([encoder, head, words, places], loss)


def call_of(row: Row) -> Call:
    shape = [int(size) for size in row["shape"].split(",")]
    if row["set"] == "training":
        return cnn(*shape) if row["op"] == "cnn" else transformer(*shape)
    return of_images(row["op"], shape) if len(shape) == 4 else of_matrices(row, *shape)


def median(row: Row) -> float:
    """The time of a call, in µs."""
    call = call_of(row)
    for budget, least in [(0.05, 2), (0.3, 5)]:
        times: list[float] = []
        began = time.perf_counter()
        while len(times) < least or time.perf_counter() - began < budget:
            before = time.perf_counter()
            call()
            times.append(time.perf_counter() - before)
    return statistics.median(times) * 1e6
