"""Checks or times burn-jet on this machine's first NVIDIA GPU, from cold caches.

It fails unless everything finishes within the limit, and all of burn-jet's results are right.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

import process
from bench import Bench
from check import BACKEND, PARTS, Check
from markdown_report import TITLES
from table import FILTER_HELP
from workshop import Workshop


def parse_options() -> argparse.Namespace:
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the job's .csv, .log and .txt")
    add("--limit", type=float, default=480, metavar="SECONDS", help="for the whole job (480)")
    add("--stall", type=float, default=200, metavar="SECONDS", help="for one test or case (200)")
    add("--workers", type=int, default=len(os.sched_getaffinity(0)), help="processes at a time")

    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(dest="job", required=True)
    add = jobs.add_parser("check", parents=[shared], help="the suites and sanitizers").add_argument
    add("--parts", nargs="+", choices=PARTS, default=BACKEND)
    add("--filter", action="append", default=[], help="a part of a test's name; several add up")
    add("--every-plan", action="store_true", help="sanitize all forced plans, not a few of a kind")

    add = jobs.add_parser("bench", parents=[shared], help="the published cases").add_argument
    add("--peers", nargs="+", choices=list(TITLES), default=["jet", "pytorch", "torch_compile"])
    add("--filter", action="append", default=[], metavar="TERMS", help=FILTER_HELP)
    add("--cases", type=Path, metavar="FILE", help="a table in place of the published cases")
    add("--memory", type=int, default=16384, metavar="MIB", help="bound on a batch's outputs")
    add("--batch-ms", type=int, default=10, metavar="MS", help="about how long a batch lasts")
    add("--no-gpu", action="store_true", help="for trying a wgpu build, with PyTorch on the CPU")

    options = parser.parse_args()
    if options.job == "bench" and "stock" in options.peers and not options.filter:
        parser.error("stock burn tunes for too long to run every case: give it a --filter")
    return options


def main() -> int:
    options = parse_options()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: process.INTERRUPTED.set())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        workshop = Workshop(options, Path(scratch))
        job = Check(workshop, options) if options.job == "check" else Bench(workshop, options)
        try:
            job.run()
        finally:
            process.INTERRUPTED.set()
            workshop.conclude(job.summary())
    return 0 if job.passed() and not workshop.problems else 1


if __name__ == "__main__":
    sys.exit(main())
