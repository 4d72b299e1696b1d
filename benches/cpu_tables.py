"""The CPU's results as Markdown."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from markdown_report import markdown
from table import BENCHES, Row

# What benches/cpu prints: a case, and then times in µs.
COLUMNS = ("set", "op", "shape", "view", "axis", "jet", "flex", "ndarray", "copy")
CORE = ("arithmetic", "reduce", "softmax", "bce")


def path(threads: int) -> Path:
    return BENCHES / f"results/cpu_{threads}_threads.csv"


def ratios(row: Row) -> tuple[float, float]:
    """The time of the faster of burn's two backends over ours, and PyTorch's."""
    burn = min(float(row["flex"]), float(row["ndarray"]))
    return burn / float(row["jet"]), float(row["pytorch"]) / float(row["jet"])


def micros(text: str) -> str:
    return f"{float(text):.{1 if float(text) < 100 else 0}f}"


def cases(rows: Sequence[Row]) -> str:
    lines = [["Case", "burn-jet", "burn-flex", "burn-ndarray", "PyTorch"], ["---", *["---:"] * 4]]
    for row in rows:
        view = "" if row["view"] == "plain" else f", {row['view']}"
        axis = f", axis {row['axis']}" if row["axis"] else ""
        share = f" ({float(row['copy']) / float(row['jet']):.0%})" if row["copy"] else ""
        peers = [micros(row[peer]) for peer in ("flex", "ndarray", "pytorch")]
        lines.append(
            [f"{row['op']} [{row['shape']}]{view}{axis}", micros(row["jet"]) + share, *peers]
        )
    return markdown(lines)


def means(rows: Sequence[Row]) -> str:
    lines = [
        ["Cases", "Number", "The faster of burn's", "Lowest", "PyTorch", "Lowest"],
        ["---", *["---:"] * 5],
    ]
    sets = [(name,) for name in dict.fromkeys(row["set"] for row in rows)]
    for names in [*sets, CORE]:
        if own := [ratios(row) for row in rows if row["set"] in names]:
            figures = [
                f(x) for x in zip(*own, strict=True) for f in (statistics.geometric_mean, min)
            ]
            lines.append([", ".join(names), str(len(own)), *(f"{x:.2f}" for x in figures)])
    run = rows[0]
    return (
        f"{markdown(lines)}\n\n{run['cpu']}, {run['threads']} threads, "
        f"PyTorch {run['pytorch_version']}; commit {run['commit']}, {run['date']}."
    )
