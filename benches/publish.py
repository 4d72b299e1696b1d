"""Adds new rows to benches/results, and rewrites the docs' tables and plots from what is there.

A page marks a table with `<!-- generated: NAME -->` and `<!-- end -->`; sections.py has the names.
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import plot
import sections
from sections import RESULTS
from table import (
    BENCHES,
    LAYERS,
    ROOT,
    Row,
    load_cases,
    merge,
    published_cases,
    read_rows,
    write_rows,
)

Data = TypeVar("Data", plot.Bars, plot.Curves)
MARKED = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", re.DOTALL)


def add(path: Path) -> None:
    """A ratio is taken within one file, so each GPU and each kind of run has its own."""
    rows = read_rows(path)
    gpus = {row["gpu"] for row in rows} - {""}
    model = re.search(r"\b[A-Z]+\d+\b", min(gpus, default=""))
    if len(gpus) != 1 or not model:
        raise SystemExit(f"{path} must have the rows of one NVIDIA GPU, but has {sorted(gpus)}")
    if not all(
        row.get("commit") and row.get("date") and row["status"] != "unchecked" for row in rows
    ):
        raise SystemExit(f"{path} has a row without a commit, a date or a check")
    versions = " ".join({row["versions"] for row in rows})
    plugin = "_plugin" if "ptx_sm" in versions else "_plugin_vulkan"
    suffixes = {case.set: "_layers" for case in load_cases(LAYERS)} | {"wgpu": "_vulkan"}
    files: dict[Path, list[Row]] = {}
    for row in rows:
        suffix = plugin if "burn 0.22" in versions else suffixes.get(row["set"], "")
        files.setdefault(RESULTS / f"{model[0].lower()}{suffix}.csv", []).append(row)
    table = published_cases() + load_cases(LAYERS) + load_cases(BENCHES / "wgpu.tsv")
    for file, new in files.items():
        write_rows(file, merge(read_rows(file) if file.exists() else [], new, table))
        print(f"{file.relative_to(ROOT)}: {len(new)} rows")


def filled(match: re.Match[str]) -> str:
    return f"<!-- generated: {match[1]} -->\n{sections.TEXTS[match[1]]()}\n<!-- end -->"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    either = parser.add_mutually_exclusive_group().add_argument
    either("rows", type=Path, nargs="*", default=[], help="CSVs of new runs")
    either("--check", action="store_true", help="change nothing, and fail if anything is stale")
    options = parser.parse_args()
    for path in options.rows:
        add(path)

    stale = []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        if (fresh := MARKED.sub(filled, text)) != text:
            stale.append(page)
            if not options.check:
                page.write_text(fresh)

    def refresh(name: str, data: Data, draw: Callable[[Data, Path], None]) -> None:
        path = ROOT / f"docs/plots/{name}.svg"
        if not path.exists() or plot.digest(data) not in path.read_text():
            stale.append(path)
            if not options.check:
                draw(data, path)

    for name, bars in sections.plots().items():
        refresh(name, bars, plot.draw_bars)
    refresh("curves", sections.curves(), plot.draw_curves)

    names = ", ".join(str(path.relative_to(ROOT)) for path in stale)
    if stale and options.check:
        raise SystemExit(f"stale: {names}; run `python3 benches/publish.py`")
    print(f"rewrote {names}" if stale else "the docs agree with the rows")


if __name__ == "__main__":
    main()
