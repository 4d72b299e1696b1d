"""Sorts the cases into the families whose means are published."""

import math

from table import ATTENTION, PRODUCTS, Case

# The models of steps.tsv.
STEPS = ("gpt", "vit", "bert", "llama", "diffusion", "convnext")
NETWORKS = ("resnet18", "resnet50", "mobilenet_v2", "unet", "transformer", *STEPS)
# Below this many elements, a call's time is the host's.
SMALL = 1 << 19
# By the start of an op's name. Any other op is a reduction.
OPERATORS = {
    "softmax": ("softmax", "log_softmax"),
    "losses": ("ce", "bce", "mse"),
    "variances and norms": (
        "var",
        "layer_norm",
        "rms_norm",
        "group_norm",
        "group_norm_channels_last",
    ),
    "convolutions": ("conv",),
    "views": ("permute", "add", "flip"),
    "matmul of views": ("matmul",),
    "pooling": ("max_pool", "avg_pool"),
    "interpolation": ("nearest", "bilinear", "bicubic"),
    "indexing": ("embedding", "gather", "scatter", "topk", "sort"),
}
ORDER = (
    "reductions",
    *OPERATORS,
    *PRODUCTS.values(),
    *ATTENTION.values(),
    "gradients under burn's Autodiff",
    "small tensors",
    "one call and its read",
    "inference",
    "training steps",
)


def is_network(case: Case) -> bool:
    return case.op.rpartition("_")[0] in NETWORKS


def family(case: Case) -> str:
    if named := (PRODUCTS | ATTENTION).get(case.set):
        return named
    if case.op == "attention_train":
        return ATTENTION["attention_gradients"]
    if is_network(case):
        return "training steps" if case.op.endswith("_train") else "inference"
    if case.op.endswith(("_read", "_read_idle")):
        return "one call and its read"
    if case.op.endswith("_split"):
        return "gradients under burn's Autodiff"
    found = (name for name, starts in OPERATORS.items() if case.op.startswith(starts))
    name = next(found, "reductions")
    # The shapes of these do not tell how much they compute.
    is_sized_by_shape = name not in ("convolutions", "interpolation", "indexing")
    return "small tensors" if is_sized_by_shape and math.prod(case.sizes) < SMALL else name
