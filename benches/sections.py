"""The generated parts of the docs: which rows each is of, and what it shows of them."""

import statistics
from collections.abc import Callable, Iterable, Sequence

import cpu_tables
from families import family
from loss_gaps import gaps
from markdown_report import (
    TITLES,
    cell,
    families,
    markdown,
    ratio,
    ratios_by_family,
    side_by_side,
    summarise,
    table,
)
from plot import Bars, Curves
from table import BENCHES, Case, Row, case_of, read_rows

RESULTS = BENCHES / "results"
INDEXING = ("interpolate", "pool", "index")
NOTHING = "Not measured yet."
PLUGIN_FILES = (
    "h100_plugin",
    "h100_plugin_backend",
    "h100_plugin_vulkan",
    "h200_plugin",
    "h200_plugin_backend",
)
ON_0_22 = {"jet": "the plugin", "stock": "stock burn 0.22"}
HEADLINES = {
    "`sum` of 2^26 f32": "sum_all:f32:67108864",
    "`max` of 2^26 f32": "max_all:f32:67108864",
    "softmax of bf16 [32768, 4096]": "softmax:bf16:32768,4096",
    "cross-entropy and its gradient, f32 [2048, 50257]": "ce_train:f32:2048,50257",
    "conv2d of f16 [64, 256, 14, 14], 256 filters of 3\u00d73": "conv:f16:64,256,14,14",
}
MODELS = {
    "GPT-2 small, a training step on 8\u00d71024 tokens": "gpt_train:bf16",
    "A Llama of 8 layers, a training step on 2\u00d72048 tokens": "llama_train:bf16",
    "A Llama of 22 layers, decoding a token": "llama_decode:bf16",
    "BERT-base, a training step on 32\u00d7128 tokens": "bert_train:bf16",
    "ViT-B, a training step on 32 images": "vit_train:bf16",
    "Four blocks of a diffusion model, a training step on 16 images": "diffusion_train:bf16",
    "ResNet-50, a training step on 64 images": "resnet50_train:bf16",
    "ResNet-50, inference on 64 images": "resnet50_infer:bf16:64*",
    "MobileNetV2, a training step on 64 images": "mobilenet_v2_train:bf16",
}


def rows_of(file: str, *filters: str) -> list[Row]:
    rows = read_rows(RESULTS / f"{file}.csv")
    return [row for row in rows if not filters or any(map(case_of(row).matches, filters))]


def time_of(row: Row) -> float:
    return float(row["time_us"])


def span(values: Iterable[str]) -> str:
    """Of values that are in order."""
    first, *rest = values
    return f"{first} to {rest[-1]}" if rest and rest[-1] != first else first


def cases(rows: Sequence[Row]) -> str:
    return table(side_by_side(rows), routes=False, mean=False) if rows else NOTHING


def on_both_burns(filter_: str) -> dict[str, Row]:
    """The rows of one case, by their titles."""
    found = {TITLES[row["peer"]]: row for row in rows_of("h100", filter_)}
    return found | {ON_0_22[row["peer"]]: row for row in rows_of("h100_plugin", filter_)}


def headlines() -> str:
    peers = [*(TITLES[peer] for peer in ("jet", "stock", "pytorch")), *ON_0_22.values()]
    lines = [["Case", *peers], ["---", *["---:"] * len(peers)]]
    for title, filter_ in HEADLINES.items():
        found = {peer: row | {"tflops": ""} for peer, row in on_both_burns(filter_).items()}
        lines.append([title, *(cell(found.get(peer)) for peer in peers)])
    return markdown(lines)


def models() -> str:
    others = [*(TITLES[peer] for peer in ("pytorch", "torch_compile", "stock")), *ON_0_22.values()]
    lines = [["Model", "burn-jet", *others], ["---", *["---:"] * (1 + len(others))]]
    for title, filter_ in MODELS.items():
        found = on_both_burns(filter_)
        ours = found[TITLES["jet"]]
        ratios = [ratio(found.get(peer), ours) for peer in others]
        times = [it and f"{it}\u00d7" for it in ratios]
        lines.append([title, f"{time_of(ours) / 1e3:.1f} ms", *times])
    return markdown(lines)


def plugin_models(gpu: str) -> str:
    backend = {case_of(row): row for row in rows_of(f"{gpu}_plugin_backend")}
    titles = ["The plugin", "Stock burn", "The backend", "Stock / plugin", "Plugin / backend"]
    lines = [["Case", *titles], ["---", *["---:"] * len(titles)]]
    models = rows_of(f"{gpu}_plugin", "models", "transformer_train")
    for case, found in side_by_side(models).items():
        rows = ours, stock, own = found["jet"], found.get("stock"), backend.get(case)
        lines.append([str(case), *map(cell, rows), ratio(stock, ours), ratio(ours, own)])
    return markdown(lines)


def losses_to_stock(rows: Sequence[Row]) -> str:
    def loses(found: dict[str, Row]) -> bool:
        if not all(found.get(peer, {}).get("time_us") for peer in ("jet", "stock")):
            return False
        ours, theirs = time_of(found["jet"]), time_of(found["stock"])
        return ours > 1.05 * theirs and ours > theirs + 2

    pairs = side_by_side(row for row in rows if row["peer"] in ("jet", "stock"))
    lost = {case: found for case, found in pairs.items() if loses(found)}
    ratios = [
        own
        for (_, rival), found in ratios_by_family(rows).items()
        for own in found.values()
        if rival == "stock"
    ]
    text = (
        f"On the {len(ratios)} cases that stock burn has run, its time over ours is "
        f"{statistics.geometric_mean(ratios):.2f} in the geometric mean.\n"
        f"We are slower by over 5% and 2 µs on {len(lost) or 'none'} of them"
    )
    return f"{text}:\n\n{table(lost, routes=False, mean=False)}" if lost else f"{text}."


def bandwidth() -> str:
    shares: dict[str, dict[Case, float]] = {}
    for row in rows_of("h100"):
        if row["peer"] == "jet" and row["copy_share"] and row["status"] == "ok":
            case = case_of(row)
            if not case.op.endswith(("_train", "_split")):
                shares.setdefault(family(case), {})[case] = float(row["copy_share"])
    lines = [["Family", "Cases", "Median", "Lowest", "Lowest case"], ["---", *["---:"] * 3, "---"]]
    for name, found in shares.items():
        lowest, median = min(found, key=found.__getitem__), statistics.median(found.values())
        lines.append([name, str(len(found)), f"{median:.0%}", f"{found[lowest]:.0%}", str(lowest)])
    return markdown(lines)


def memory() -> str:
    lines = [["Case", "burn-jet", "PyTorch"], ["---", "---:", "---:"]]
    for case, found in side_by_side(rows_of("h100", "models", "steps")).items():
        if family(case) == "training steps":
            both = (float(found[peer]["allocated_mib"]) for peer in ("jet", "pytorch"))
            lines.append([str(case), *(f"{mib:.0f}" for mib in both)])
    return markdown(lines)


def growth() -> str:
    lines = [["Case", "µs", "Ten times the elements", "Times as long", "Times the memory"]]
    lines.append(["---", *["---:"] * 4])
    rows = [row for row in rows_of("h100", "growth") if row["peer"] == "jet"]
    for usual, large in zip(rows[::2], rows[1::2], strict=True):
        factors = [
            f"{float(large[key]) / float(usual[key]):.1f}"
            if large[key] and float(usual[key] or 0)
            else ""
            for key in ("time_us", "allocated_mib")
        ]
        lines.append([str(case_of(usual)), cell(usual), cell(large), *factors])
    return markdown(lines)


def first_step() -> str:
    columns = [(dtype, cache) for dtype in ("f32", "bf16") for cache in ("cold", "kept")]
    seconds: dict[str, dict[tuple[str, str], float]] = {}
    for row in rows_of("h100_first_step"):
        column = row["dtype"], row["cache"]
        seconds.setdefault(row["op"], {})[column] = float(row["first_call_ms"]) / 1e3
    lines = [["Case", "f32, cold", "f32, cached", "bf16, cold", "bf16, cached"]]
    lines.append(["---", *["---:"] * 4])
    lines += [[op, *(f"{own[column]:.2f}" for column in columns)] for op, own in seconds.items()]
    return markdown(lines)


def curves() -> Curves:
    found: Curves = {}
    for row in read_rows(RESULTS / "h100_curves.csv"):
        for peer in ("jet", "pytorch"):
            found.setdefault(row["case"], {}).setdefault(peer, []).append(float(row[peer]))
    return found


def curve_gaps() -> str:
    lines = [["Case", "The largest difference"], ["---", "---:"]]
    for case, losses in curves().items():
        lines.append([case, f"{max(gaps(losses['jet'], losses['pytorch'])):.1%}"])
    return markdown(lines)


def other_gpus() -> str:
    names = sorted({path.stem for path in RESULTS.glob("*.csv") if "_" not in path.stem} - {"h100"})
    parts = [f"From `{name}.csv`:\n\n{families(rows_of(name))}\n\n{runs(name)}" for name in names]
    return "\n\n".join(parts) or NOTHING


def faults(*files: str) -> str:
    rows = [row for file in files for row in rows_of(file) if row["status"] != "ok"]
    lines = [f"- {TITLES[row['peer']]}, {case_of(row)}: {row['status']}" for row in rows]
    return "\n".join(lines) or "Every result has passed its check."


def runs(*files: str) -> str:
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in (row for file in files for row in rows_of(file) if row["gpu"]):
        groups.setdefault((row["peer"], row["gpu"], row["versions"]), []).append(row)
    lines = [["Peer", "Rows", "Dates", "Commits", "GPU and versions"]]
    lines.append(["---", "---:", "---", "---", "---"])
    for (peer, gpu, versions), rows in groups.items():
        commits = ", ".join(
            dict.fromkeys(row["commit"] for row in sorted(rows, key=lambda row: row["date"]))
        )
        dates = span(sorted(row["date"] for row in rows))
        lines.append([TITLES[peer], str(len(rows)), dates, commits, f"{gpu}; `{versions}`"])
    return markdown(lines)


TEXTS: dict[str, Callable[[], str]] = {
    "headlines": headlines,
    "models": models,
    "families": lambda: families(rows_of("h100")),
    "bandwidth": bandwidth,
    "losses to stock": lambda: losses_to_stock(rows_of("h100")),
    "steps": lambda: cases(rows_of("h100", "steps")),
    "norms": lambda: cases(rows_of("h100", "norms")),
    "memory": memory,
    "curves": curve_gaps,
    "latency": lambda: cases(rows_of("h100", "latency")),
    "indexing": lambda: cases(rows_of("h100", *INDEXING)),
    "growth": growth,
    "first step": first_step,
    "layers": lambda: summarise(rows_of("h100_layers")),
    "vulkan": lambda: losses_to_stock(rows_of("h100_vulkan")),
    "other GPUs": other_gpus,
    "faults": lambda: faults("h100", "h100_layers", "h100_vulkan"),
    "runs": lambda: runs("h100", "h100_layers", "h100_vulkan"),
    "CPU means": lambda: cpu_tables.means(read_rows(cpu_tables.path(2))),
    "CPU means on 16": lambda: cpu_tables.means(read_rows(cpu_tables.path(16))),
    "CPU cases": lambda: cpu_tables.cases(read_rows(cpu_tables.path(2))),
    "plugin families": lambda: families(rows_of("h100_plugin")),
    "plugin losses": lambda: losses_to_stock(rows_of("h100_plugin")),
    "plugin models": lambda: plugin_models("h100"),
    "plugin models on an H200": lambda: plugin_models("h200"),
    "plugin through Vulkan": lambda: losses_to_stock(rows_of("h100_plugin_vulkan")),
    "plugin runs": lambda: f"{runs(*PLUGIN_FILES)}\n\n{faults(*PLUGIN_FILES)}",
}


def plots() -> dict[str, Bars]:
    def by_family(rows: Sequence[Row]) -> Bars:
        bars: Bars = {}
        for (name, rival), ratios in ratios_by_family(rows).items():
            bars.setdefault(name, {})[rival] = statistics.geometric_mean(ratios.values())
        return bars

    def by_case(rows: Sequence[Row]) -> Bars:
        bars: Bars = {str(case_of(row)): {} for row in rows}
        for (_, rival), ratios in ratios_by_family(rows).items():
            for case, own in ratios.items():
                bars[str(case)][rival] = own
        return {label: found for label, found in bars.items() if found}

    return {
        "families": by_family(rows_of("h100")),
        "plugin": by_family(rows_of("h100_plugin")),
        "wgpu": by_case(rows_of("h100_vulkan")),
        **{name: by_case(rows_of("h100", name)) for name in ("core", "models", "strided")},
    }
