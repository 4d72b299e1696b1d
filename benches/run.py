"""Runs the benchmark on each peer, merges the rows into one CSV and prints them side by side.

python3 benches/run.py --filter core:softmax --filter sweep --csv benches/results/h100.csv
python3 benches/run.py --show --csv benches/results/h100.csv
"""

import argparse
import math
import os
import shutil
import sys
import time
from pathlib import Path

import cargo
from markdown_report import TITLES, render, summarise
from peers import BURN_PEERS, Peer, command
from process import Patience, Program
from table import (
    CACHE_DIR,
    CASES,
    FILTER_HELP,
    ROOT,
    Case,
    Row,
    case_of,
    load_cases,
    merge,
    read_rows,
    select,
    write_rows,
)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--peers", nargs="+", choices=list(TITLES), default=["jet", "stock", "pytorch"])
    add("--csv", type=Path, default=ROOT / "target/bench.csv", help="the results to merge into")
    add("--show", action="store_true", help="run nothing, and print what the CSV holds")
    add("--routes", action="store_true", help="also print the kernels that burn-jet took")
    add("--summary", action="store_true", help="print means for kinds of convolution, not cases")
    add("--mean", action="store_true", help="end each table with the ratios' geometric mean")
    add("--device", choices=["cuda", "wgpu"], help="of the burn peers; cuda is built by default")
    add("--plugin", action="store_true", help="the burn peers are 0.22, by default through Vulkan")
    add("--binary", type=Path, help="a built `operators` benchmark, in place of building one")
    add("--commit", help="that the rows are of, where --binary hides it")
    add("--cases", type=Path, default=CASES, metavar="FILE", help="the table of cases")
    add("--filter", action="append", default=[], metavar="TERMS", help=FILTER_HELP)
    add("--time-limit", type=int, metavar="SECONDS", help="for each peer")
    add("--memory", type=int, default=16384, metavar="MIB", help="bound on a batch's outputs")
    add("--keep-cache", action="store_true", help="reuse what earlier runs tuned and compiled")
    add("--cache-dir", type=Path, default=CACHE_DIR, metavar="DIR", help="where that is kept")
    return parser.parse_args()


def build(options: argparse.Namespace) -> Path:
    if options.plugin:
        tuning = "--features=burn/autotune,burn/persistence"
        if options.device == "cuda":
            return cargo.plugin_on_cuda("bench", "operators", tuning)
        features = ["--manifest-path=plugin/Cargo.toml", f"{tuning},burn/vulkan"]
    else:
        features = [f"--features=autodiff,autotune,wgpu,{options.device or 'cuda'}"]
    return cargo.build("bench", "--bench=operators", "--no-default-features", *features)[
        "operators"
    ]


def program(peer: str, options: argparse.Namespace) -> Program:
    words = command([peer], options.binary, None if options.plugin else options.device)
    words += [f"--memory={options.memory}", f"--cache-dir={options.cache_dir}"]
    words += ["--keep-cache"] if options.keep_cache else []
    # The driver caches machine code on disk, so one peer could warm another's first calls.
    driver_cache = options.cache_dir.resolve() / peer / "driver"
    if not options.keep_cache and driver_cache.exists():
        shutil.rmtree(driver_cache)
    driver_cache.mkdir(parents=True, exist_ok=True)
    caches = ["CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH"]
    return Program(words, dict.fromkeys(caches, str(driver_cache)))


def run_peer(
    peer: str, cases: list[Case], table: list[Case], options: argparse.Namespace
) -> list[str]:
    """Merges each row into the CSV as it comes, and returns what went wrong."""
    fresh: list[Row] = []

    def take(row: Row) -> None:
        fresh.append(row)
        old = read_rows(options.csv) if options.csv.exists() else []
        write_rows(options.csv, merge(old, [row], table))

    print(f"== {TITLES[peer]}", file=sys.stderr)
    patience = Patience(time.monotonic() + (options.time_limit or math.inf))
    problem = Peer([peer], program(peer, options), options.commit, take).run(cases, patience)
    problems = [problem] if problem else []
    if len(fresh) < len(cases):
        problems.append(f"{TITLES[peer]} ran {len(fresh)} of {len(cases)} cases")
    # Another peer's faults are findings; burn-jet's are bugs.
    if peer == "jet" and (bad := sum(row["status"] != "ok" for row in fresh)):
        problems.append(f"burn-jet was wrong or failed in {bad} of {len(fresh)} cases")
    return problems


def main() -> int:
    options = parse_options()
    table = load_cases(options.cases)
    cases = select(table, options.filter)
    if options.show and not options.csv.exists():
        raise SystemExit(f"there are no results in {options.csv}")
    options.commit = options.commit or ("" if options.binary else cargo.commit())

    peers = [] if options.show else options.peers
    if options.plugin:
        # The plugin's results are checked against those of stock burn.
        peers.sort(key=lambda peer: peer == "jet")
    if any(peer in BURN_PEERS for peer in peers):
        options.binary = (options.binary or build(options)).resolve()
        if not os.access(options.binary, os.X_OK):
            raise SystemExit(f"{options.binary} is not an executable")

    problems = [problem for peer in peers for problem in run_peer(peer, cases, table, options)]

    rows = read_rows(options.csv) if options.csv.exists() else []
    shown = [row for row in rows if case_of(row) in cases]
    print(summarise(shown) if options.summary else render(shown, options.routes, options.mean))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
