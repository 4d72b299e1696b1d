"""Draws ratios as bar charts, and loss curves. Only the drawing needs matplotlib."""

import hashlib
from pathlib import Path
from typing import Any

from markdown_report import TITLES

COLOURS = {"stock": "#d9822b", "pytorch": "#3b78b5", "torch_compile": "#7a9e4f"}

# For each label and rival, that rival's time over burn-jet's.
Bars = dict[str, dict[str, float]]
# For each case and peer, the loss at each step.
Curves = dict[str, dict[str, list[float]]]


def digest(data: Bars | Curves) -> str:
    """A chart's file holds it, and so tells whether it shows these data."""
    text = [
        f"{label} {peer} {x if isinstance(x, list) else format(x, '.2f')}"
        for label, found in data.items()
        for peer, x in sorted(found.items())
    ]
    return hashlib.sha256("\n".join(text).encode()).hexdigest()[:16]


def draw_curves(curves: Curves, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    for axes, (case, losses) in zip(figure.subplots(2, 2).flat, curves.items(), strict=True):
        axes.plot(losses["pytorch"], color=COLOURS["pytorch"], linewidth=2, label=TITLES["pytorch"])
        axes.plot(losses["jet"], color="black", linewidth=0.6, label=TITLES["jet"])
        axes.set_title(case, fontsize=9)
        axes.set(xlabel="step", ylabel="loss")
        axes.legend(fontsize=8, frameon=False)
    save(figure, curves, path)


def draw_bars(bars: Bars, path: Path) -> None:
    """A bar to the left of 1 is a loss."""
    from matplotlib.figure import Figure

    rivals = [peer for peer in COLOURS if any(peer in found for found in bars.values())]
    figure = Figure(figsize=(8, 1.2 + 0.12 * (len(rivals) + 1) * len(bars)), layout="tight")
    axes, thickness = figure.subplots(), 0.8 / max(len(rivals), 1)
    for place, peer in enumerate(rivals):
        ratios = {row: found[peer] for row, found in enumerate(bars.values()) if peer in found}
        drawn = axes.barh(
            [row + place * thickness for row in ratios],
            [ratio - 1 for ratio in ratios.values()],
            thickness,
            left=1,
            color=COLOURS[peer],
            label=TITLES[peer],
        )
        axes.bar_label(drawn, [f"{ratio:.2f}" for ratio in ratios.values()], fontsize=7, padding=2)
    middle = thickness * (len(rivals) - 1) / 2
    axes.set_yticks([row + middle for row in range(len(bars))], list(bars), fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("the rival's time over burn-jet's")
    axes.use_sticky_edges = False
    axes.margins(0.1, 0.01)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    figure.legend(loc="upper left", fontsize=8, ncols=len(rivals), frameon=False)
    figure.get_layout_engine().set(rect=(0, 0, 1, 1 - 0.2 / figure.get_figheight()))
    save(figure, bars, path)


def save(figure: Any, data: Bars | Curves, path: Path) -> None:
    import matplotlib

    # The same data give the same bytes.
    matplotlib.rcParams.update({"svg.hashsalt": "burn-jet", "svg.fonttype": "none"})
    figure.savefig(path, metadata={"Date": None, "Identifier": digest(data)})
