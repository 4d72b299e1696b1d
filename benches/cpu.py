"""Times benches/cpu/cases.tsv on the CPU: burn-jet beside burn-flex, burn-ndarray and PyTorch.

It needs PyTorch. Without filters, the rows go to benches/results, for the cores that it may use.
"""

import argparse
import csv
import datetime
import os
import platform
import re
import subprocess
from pathlib import Path

import cargo
import cpu_pytorch
import cpu_tables
from table import ROOT


def processor() -> str:
    facts = Path("/proc/cpuinfo")
    name = facts.exists() and re.search(r"model name\s*: (.*)", facts.read_text())
    return name[1] if name else platform.processor()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run the cases whose line has all of these")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--program", help="the built package burn-jet-cpu-bench, in place of cargo")
    options = parser.parse_args()
    build = ["cargo", "run", "--release", "-p", "burn-jet-cpu-bench", "--features", "peers", "--"]
    threads = dict.fromkeys(["RAYON_NUM_THREADS", "MATMUL_NUM_THREADS"], str(options.threads))
    run = {
        "threads": str(options.threads),
        "cpu": processor(),
        "pytorch_version": cpu_pytorch.start(options.threads),
        "commit": cargo.commit(),
        "date": str(datetime.date.today()),
    }
    command = ([options.program] if options.program else build) + options.filters
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | threads, text=True)
    rows = []
    for line in output.splitlines():
        row = dict(zip(cpu_tables.COLUMNS, line.split("\t"), strict=True))
        rows.append(row | {"pytorch": f"{cpu_pytorch.median(row):.2f}"} | run)
    print(cpu_tables.cases(rows), cpu_tables.means(rows), sep="\n\n")
    if not options.filters:
        with cpu_tables.path(options.threads).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main()
