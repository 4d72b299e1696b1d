"""Runs the benchmark on each peer, merges the rows into one CSV and prints them side by side.

python3 benches/run.py --filter core:softmax --filter sweep --csv benches/results/h100.csv
python3 benches/run.py --show --csv benches/results/h100.csv
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from markdown_report import TITLES, render, summarise
from table import (
    CACHE_DIR,
    CASES,
    COLUMNS,
    DEVICE_LOST,
    FILTER_HELP,
    ROOT,
    Case,
    Row,
    case_of,
    load_cases,
    read_rows,
    select,
    write_rows,
)

BURN_PEERS = ("jet", "stock")
# What a peer gets beyond its time limit, to start and to exit, before it is killed.
GRACE_SECONDS = 20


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
    burn = parser.add_mutually_exclusive_group().add_argument
    burn("--device", choices=["cuda", "wgpu"], help="of the burn peers; cuda is built by default")
    burn("--plugin", action="store_true", help="the burn peers are 0.22 through Vulkan")
    add("--binary", type=Path, help="a built `operators` benchmark, in place of building one")
    add("--cases", type=Path, default=CASES, metavar="FILE", help="the table of cases")
    add("--filter", action="append", default=[], metavar="TERMS", help=FILTER_HELP)
    add("--time-limit", type=int, metavar="SECONDS", help="for each peer")
    add("--memory", type=int, default=16384, metavar="MIB", help="bound on a batch's outputs")
    add("--keep-cache", action="store_true", help="reuse what earlier runs tuned and compiled")
    add("--cache-dir", type=Path, default=CACHE_DIR, metavar="DIR", help="where that is kept")
    return parser.parse_args()


def build(options: argparse.Namespace) -> Path:
    command = ["cargo", "bench", "--bench=operators", "--no-run", "--no-default-features"]
    if options.plugin:
        command.append("--manifest-path=plugin/Cargo.toml")
        command.append("--features=burn/autotune,burn/persistence,burn/vulkan")
    else:
        command.append(f"--features=autodiff,autotune,wgpu,{options.device or 'cuda'}")
    command.append("--message-format=json-render-diagnostics")
    try:
        built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            f"cannot build the benchmark; --binary takes a built one: {error}"
        ) from None
    artifacts = map(json.loads, built.stdout.splitlines())
    return next(
        Path(artifact["executable"]) for artifact in artifacts if artifact.get("executable")
    )


def command(peer: str, options: argparse.Namespace) -> list[str]:
    if peer in BURN_PEERS:
        words = [str(options.binary.resolve()), f"--backend={peer}"]
        words += [f"--device={options.device}"] if options.device else []
    else:
        words = [sys.executable, str(ROOT / "benches/pytorch.py")]
        words += ["--compile"] if peer == "torch_compile" else []
    words += [f"--cases={options.cases}", f"--memory={options.memory}"]
    words += [f"--cache-dir={options.cache_dir}"]
    words += ["--keep-cache"] if options.keep_cache else []
    return words + [f"--filter={filter_}" for filter_ in options.filter]


def environment(peer: str, options: argparse.Namespace) -> dict[str, str]:
    # The driver caches machine code on disk, so one peer could warm another's first calls.
    driver_cache = options.cache_dir.resolve() / peer / "driver"
    if not options.keep_cache and driver_cache.exists():
        shutil.rmtree(driver_cache)
    driver_cache.mkdir(parents=True, exist_ok=True)
    # cubecl's compiler recurses deeply, and .cargo/config.toml reaches only what cargo starts.
    stack = {"RUST_MIN_STACK": str(64 << 20)}
    caches = dict.fromkeys(["CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH"], str(driver_cache))
    return stack | dict(os.environ) | caches


def run_peer(peer: str, cases: list[Case], options: argparse.Namespace) -> Iterator[list[Row]]:
    """The rows of each process. After a crash or a lost device, another takes the next case."""
    env = environment(peer, options)
    start = time.monotonic()
    done = 0
    while done < len(cases):
        words = [*command(peer, options), f"--skip={done}"]
        timeout = None
        if options.time_limit is not None:
            left = math.ceil(options.time_limit - (time.monotonic() - start))
            if left <= 0:
                return
            words.append(f"--time-limit={left}")
            timeout = left + GRACE_SECONDS

        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch) / "rows.csv"
            try:
                code = subprocess.run([*words, f"--out={out}"], env=env, timeout=timeout).returncode
            except subprocess.TimeoutExpired:
                code = 0
            # A peer creates its file once it has a working device.
            if not out.exists():
                return
            rows = read_rows(out)

        done += len(rows)
        out_of_time = (
            options.time_limit is not None and time.monotonic() - start >= options.time_limit
        )
        if code not in (0, DEVICE_LOST) and done < len(cases) and not out_of_time:
            crash = {
                "peer": peer,
                "status": "failed",
                "note": f"the process ended with code {code}",
            }
            rows.append(dict.fromkeys(COLUMNS, "") | cases[done]._asdict() | crash)
            done += 1
        yield rows
        if code == 0:
            return


def merge(old: list[Row], new: list[Row], table: list[Case]) -> list[Row]:
    """Replaces the rows that were run again, and sorts by the table; other rows come last."""
    rows = {(case_of(row), row["peer"]): row for row in old + new}
    places = {case: place for place, case in enumerate(table)}
    peers = list(TITLES)
    keys = sorted(rows, key=lambda key: (places.get(key[0], len(table)), peers.index(key[1])))
    return [rows[key] for key in keys]


def main() -> int:
    options = parse_options()
    table = load_cases(options.cases)
    cases = select(table, options.filter)
    if options.show and not options.csv.exists():
        raise SystemExit(f"there are no results in {options.csv}")
    rows = read_rows(options.csv) if options.csv.exists() else []

    peers = [] if options.show else options.peers
    if options.plugin:
        # The plugin's results are checked against those of stock burn.
        peers.sort(key=lambda peer: peer == "jet")
    if any(peer in BURN_PEERS for peer in peers):
        options.binary = options.binary or build(options)
        if not os.access(options.binary, os.X_OK):
            raise SystemExit(f"{options.binary} is not an executable")

    problems = []
    for peer in peers:
        print(f"== {TITLES[peer]}", file=sys.stderr)
        fresh: list[Row] = []
        for new in run_peer(peer, cases, options):
            fresh += new
            rows = merge(rows, new, table)
            write_rows(options.csv, rows)
        if len(fresh) < len(cases):
            problems.append(f"{TITLES[peer]} ran {len(fresh)} of {len(cases)} cases")
        # Another peer's faults are findings; burn-jet's are bugs.
        if peer == "jet" and (bad := sum(row["status"] != "ok" for row in fresh)):
            problems.append(f"burn-jet was wrong or failed in {bad} of {len(fresh)} cases")

    shown = [row for row in rows if case_of(row) in cases]
    print(summarise(shown) if options.summary else render(shown, options.routes, options.mean))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
