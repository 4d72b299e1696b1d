"""Draws the results as bar charts, one for each set of cases.

python3 benches/plot.py
"""

import argparse
from itertools import chain
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from markdown_report import TITLES, ratio
from table import ROOT, Case, Row, case_of, read_rows

COLOURS = {"stock": "#d9822b", "pytorch": "#3b78b5", "torch_compile": "#7a9e4f"}
SETS = ("core", "models", "strided", "wgpu")
RESULTS = [ROOT / "benches/results" / name for name in ("h100.csv", "h100_vulkan.csv")]


def chart(results: dict[Case, dict[str, Row]]) -> Figure:
    """Each rival's time over burn-jet's. A bar to the left of 1 is a loss."""
    results = {case: found for case, found in results.items() if "jet" in found and len(found) > 1}
    rivals = [peer for peer in COLOURS if any(peer in found for found in results.values())]
    figure = Figure(figsize=(8, 1.2 + 0.12 * (len(rivals) + 1) * len(results)), layout="tight")
    axes, thickness = figure.subplots(), 0.8 / max(len(rivals), 1)
    for place, peer in enumerate(rivals):
        ratios = (ratio(found.get(peer), found.get("jet")) for found in results.values())
        bars = [(row + place * thickness, text) for row, text in enumerate(ratios) if text]
        drawn = axes.barh(
            [row for row, _ in bars],
            [float(text) - 1 for _, text in bars],
            thickness,
            left=1,
            color=COLOURS[peer],
            label=TITLES[peer],
        )
        axes.bar_label(drawn, [text for _, text in bars], fontsize=7, padding=2)
    middle = thickness * (len(rivals) - 1) / 2
    axes.set_yticks([row + middle for row in range(len(results))], map(str, results), fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("the rival's time over burn-jet's")
    axes.use_sticky_edges = False
    axes.margins(0.1, 0.01)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    figure.legend(loc="upper left", fontsize=8, ncols=len(rivals), frameon=False)
    figure.get_layout_engine().set(rect=(0, 0, 1, 1 - 0.2 / figure.get_figheight()))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, nargs="+", default=RESULTS)
    parser.add_argument("--out", type=Path, default=ROOT / "docs/plots", metavar="DIR")
    options = parser.parse_args()

    sets: dict[str, dict[Case, dict[str, Row]]] = {}
    for row in chain.from_iterable(map(read_rows, options.csv)):
        sets.setdefault(row["set"], {}).setdefault(case_of(row), {})[row["peer"]] = row
    # The same results give the same bytes.
    matplotlib.rcParams.update({"svg.hashsalt": "burn-jet", "svg.fonttype": "none"})
    options.out.mkdir(parents=True, exist_ok=True)
    for name in sets.keys() & SETS:
        chart(sets[name]).savefig(options.out / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
