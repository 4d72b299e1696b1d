"""Trains two models on burn-jet and in PyTorch, from the same weights and on the same batches.

It writes each step's losses, and fails if their curves part.
"""

import argparse
import csv
import gzip
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import pytorch_models
import pytorch_step_models
from loss_gaps import WINDOW, gaps
from process import STACK
from pytorch_steps import ADAMW
from table import Case

CASES = [
    Case("curves", op, dtype, shape, params)
    for op, shape, params in [
        ("llama_train", "16,256", "4,256,256"),
        ("resnet18_train", "64,3,112,112", ""),
    ]
    for dtype in ("f32", "bf16")
]
# That of operators/curve.rs.
LEARNING_RATE = 3e-4
# The means of a window may differ by this share.
TOLERANCE = 0.05


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--binary", type=Path, required=True, help="a built `operators` benchmark")
    add("--text", type=Path, required=True, help="any text, which is read as bytes")
    add("--images", type=Path, required=True, help="a folder with Fashion-MNIST's test set")
    add("--out", type=Path, required=True, help="the CSV to write")
    add("--steps", type=int, default=300)
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for trying this script")
    add("--filter", default="*", metavar="TERMS", help="as for run.py")
    return parser.parse_args()


def of_bytes(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def batches(case: Case, options: argparse.Namespace) -> tuple[Tensor, Tensor]:
    """The inputs and the targets of all steps."""
    draws, (batch, *sizes) = random.Random(0), case.sizes

    def places(count: int) -> Tensor:
        return torch.tensor([draws.sample(range(count), batch) for _ in range(options.steps)])

    if case.op == "llama_train":
        stretches = of_bytes(options.text.read_bytes()).unfold(0, sizes[0] + 1, 1)
        taken = stretches[places(len(stretches))]
        return taken[..., :-1], taken[..., 1:]
    images, labels = (
        of_bytes(gzip.decompress((options.images / f"t10k-{name}-ubyte.gz").read_bytes())[header:])
        for name, header in [("images-idx3", 16), ("labels-idx1", 8)]
    )
    taken, times = places(len(labels)), sizes[-1] // 28
    large = images.view(-1, 1, 28, 28).repeat_interleave(times, 2).repeat_interleave(times, 3)
    return large[taken], labels[taken]


def ours(case: Case, inputs: Tensor, targets: Tensor, binary: Path) -> tuple[list[float], Tensor]:
    """The losses, and the first weights."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "inputs").write_bytes(inputs.numpy().tobytes())
        (folder / "targets").write_bytes(targets.numpy().tobytes())
        (folder / "case").write_text("".join("\t".join(it) + "\n" for it in (Case._fields, case)))
        flags = [f"--curve={folder}", f"--cases={folder / 'case'}", f"--cache-dir={folder}"]
        printed = subprocess.check_output([binary, *flags], text=True, env=STACK | dict(os.environ))
        weights = of_bytes((folder / "weights").read_bytes()).view(torch.float32)
    return list(map(float, printed.split())), weights


def model_with(case: Case, weights: Tensor) -> Any:
    if case.op == "llama_train":
        model = pytorch_step_models.Llama(case.sizes[1], *map(int, case.params.split(",")))
    else:
        model = pytorch_models.network(case.op.removesuffix("_train"))
    owned = [(module, own) for module in model.modules() for own in module.parameters(False)]
    parts = weights.split([own.numel() for _, own in owned])
    for (module, own), part in zip(owned, parts, strict=True):
        # burn stores a linear map with its inputs first.
        is_turned = isinstance(module, nn.Linear) and own.dim() == 2
        own.data.copy_(part.view(own.shape[::-1]).T if is_turned else part.view(own.shape))
    return model


def theirs(
    case: Case, inputs: Tensor, targets: Tensor, weights: Tensor, device: str
) -> list[float]:
    dtype = torch.bfloat16 if case.dtype == "bf16" else torch.float32
    with torch.device(device):
        model = model_with(case, weights).to(dtype, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW | {"lr": LEARNING_RATE}, fused=True)
    losses = []
    for given, wanted in zip(inputs.to(device), targets.to(device), strict=True):
        if case.op == "llama_train":
            logits = model(given.long()).flatten(0, 1)
        else:
            logits = model((given / 128 - 1).to(dtype).expand(case.sizes))
        loss = functional.cross_entropy(logits, wanted.flatten().long())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> int:
    options = parse_options()
    torch.backends.cuda.matmul.allow_tf32 = True
    parted = False
    with options.out.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["case", "jet", "pytorch"])
        for case in (case for case in CASES if case.matches(options.filter)):
            inputs, targets = batches(case, options)
            own, weights = ours(case, inputs, targets, options.binary.resolve())
            both = own, theirs(case, inputs, targets, weights, options.device)
            writer.writerows([case, f"{a:.4f}", f"{b:.4f}"] for a, b in zip(*both, strict=True))
            found = gaps(*both)
            shares = " ".join(f"{gap:.1%}" for gap in found)
            print(f"{case}: means of {WINDOW} steps differ by {shares}")
            parted |= not all(gap <= TOLERANCE for gap in found)
    return int(parted)


if __name__ == "__main__":
    sys.exit(main())
