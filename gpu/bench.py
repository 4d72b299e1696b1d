"""The job `bench`: cases compile side by side, and are timed one at a time."""

import argparse
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import peers
from families import family, is_network
from markdown_report import TITLES, families
from peers import Peer
from process import Patience, Program
from table import (
    PRODUCTS,
    Case,
    Row,
    case_of,
    load_cases,
    published_cases,
    select,
    write_rows,
)
from turns import Turns
from workshop import Workshop, chunks

# The share of the time left that burn-jet may spend on compiling.
COMPILING = 1 / 3
# The seconds after which a case that has nothing left to compile counts as hung.
COMPILED_STALL = 60
# The fewest cases in a compiling process, other than networks, and the most processes of a worker.
BATCH = 8
BATCHES = 4
# The seconds between two writings of all rows.
SAVING = 5
# Larger inputs would take the GPU's memory from the other workers.
MOST_ELEMENTS = 1 << 29
# The time that torch.compile takes over a network, against that for a call of a library.
COMPILE_COSTS = {"training steps": 100, "inference": 30}


def elements(case: Case) -> int:
    """Those of its largest tensor. A product's shape has the sizes of three."""
    sizes = case.sizes
    return math.prod(sizes) // (min(sizes[-3:]) if case.set in PRODUCTS else 1)


def shares(cases: Sequence[Case], count: int) -> list[list[Case]]:
    """`cases` in parts that take torch.compile about as long.

    Like cases stay together, since each process loads and tunes the libraries' kernels anew.
    """
    ordered = sorted(cases, key=lambda case: (is_network(case), calls_library(case)))
    costs = [COMPILE_COSTS.get(family(case), 1 if calls_library(case) else 2) for case in ordered]
    parts: list[list[Case]] = [[] for _ in range(count)]
    for case, end in zip(ordered, itertools.accumulate(costs), strict=True):
        parts[(end - 1) * count // sum(costs)].append(case)
    return [part for part in parts if part]


def calls_library(case: Case) -> bool:
    return case.op.startswith(("conv", "product", "matmul", "attention"))


class Bench:
    def __init__(self, workshop: Workshop, options: argparse.Namespace) -> None:
        self.workshop, self.options = workshop, options
        table = load_cases(options.cases) if options.cases else published_cases()
        self.cases = select(table, options.filter)
        has_burn = set(options.peers) & set(peers.BURN_PEERS)
        self.binary = workshop.unpack("operators") if has_burn else None
        self.rows: dict[tuple[str, Case], Row] = {}
        # The rows of burn-jet's checks.
        self.checks: dict[Case, Row] = {}
        self.save()

    def run(self) -> None:
        wanted = self.options.peers
        if "jet" in wanted:
            self.check()
            self.time("jet")
        if names := [peer for peer in wanted if peer not in peers.BURN_PEERS]:
            self.time_in_turns(names)
        if "stock" in wanted:
            self.time("stock")

    def launch(
        self,
        names: Sequence[str],
        flags: Sequence[str],
        cases: Sequence[Case],
        patience: Patience,
        take: Callable[[Row], None],
        roster: Path | None = None,
    ) -> str:
        workshop = self.workshop
        words = peers.command(names, self.binary, "wgpu" if self.options.no_gpu else "cuda")
        if self.options.no_gpu and names[0] not in peers.BURN_PEERS:
            words.append("--device=cpu")
        words += [*flags, f"--cache-dir={workshop.scratch / 'peers'}"]
        words += [] if "stock" in names else ["--keep-cache"]
        # Each process would otherwise start a pool of compilers.
        variables = workshop.variables | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        program = Program(words, variables, workshop.folder(), roster)
        return Peer(names, program, workshop.commit, take, workshop.log).run(cases, patience)

    def check(self) -> None:
        """Compiles burn-jet's kernels side by side, and checks their results."""
        now, patience = time.monotonic(), self.workshop.patience
        patience = replace(patience, deadline=now + COMPILING * (patience.deadline - now))
        small = [case for case in self.cases if elements(case) <= MOST_ELEMENTS]
        batches: list[Sequence[Case]] = [[case] for case in small if is_network(case)]
        size = max(BATCH, len(small) // (BATCHES * self.workshop.workers))
        batches += chunks([case for case in small if not is_network(case)], size)

        def take(row: Row) -> None:
            if row["status"] != "failed":
                self.checks[case_of(row)] = row

        def work(cases: Sequence[Case]) -> None:
            self.launch(["jet"], ["--only=check", "--memory=256"], cases, patience, take)

        self.workshop.side_by_side(partial(work, cases) for cases in batches)
        # A case may have failed because the others had the GPU's memory.
        failed = [[case for case in cases if case not in self.checks] for cases in batches]
        self.workshop.side_by_side(partial(work, cases) for cases in failed if cases)
        self.workshop.log(f"compiling has ended, with {len(self.checks)} cases checked")

    def time(self, peer: str) -> None:
        """Times one of burn's peers, a process at a time."""
        checked = [case for case in self.cases if peer == "jet" and case in self.checks]
        others = [case for case in self.cases if peer != "jet" or case not in self.checks]
        patience = self.workshop.patience
        if peer == "stock":
            patience = Patience(patience.deadline)
        short = replace(patience, stall=min(patience.stall, COMPILED_STALL))
        self.time_some([peer], ["--only=time"], checked, short)
        self.time_some([peer], [], others, patience)

    def time_in_turns(self, names: Sequence[str]) -> None:
        """PyTorch tunes at a case's first call, for which it needs the GPU to itself."""
        folder = self.workshop.folder()
        patience = Patience(self.workshop.patience.deadline)

        def work(cases: Sequence[Case]) -> None:
            turns = Turns(folder)
            self.time_some(names, [f"--turns={folder}"], cases, patience, turns.roster)
            turns.recover()

        count = self.workshop.workers if "torch_compile" in names else 1
        self.workshop.side_by_side(partial(work, cases) for cases in shares(self.cases, count))

    def time_some(
        self,
        names: Sequence[str],
        flags: Sequence[str],
        cases: Sequence[Case],
        patience: Patience,
        roster: Path | None = None,
    ) -> None:
        def take(row: Row) -> None:
            case = case_of(row)
            if row["status"] == "unchecked":
                row |= {column: self.checks[case][column] for column in ("status", "note")}
            with self.workshop.lock:
                self.rows[row["peer"], case] = row
                if time.monotonic() > self.saved + SAVING:
                    self.save()

        flags = [*flags, f"--memory={self.options.memory}", f"--batch-ms={self.options.batch_ms}"]
        if problem := self.launch(names, flags, cases, patience, take, roster):
            self.workshop.problems.append(problem)
        self.save()

    def save(self) -> None:
        with self.workshop.lock:
            write_rows(self.workshop.csv, self.rows.values())
            self.saved = time.monotonic()

    def unfinished(self, peer: str) -> list[Case]:
        return [case for case in self.cases if (peer, case) not in self.rows]

    def passed(self) -> bool:
        """Another peer's faults are findings; burn-jet's are bugs."""
        is_right = all(row["status"] == "ok" for row in self.rows.values() if row["peer"] == "jet")
        return is_right and not any(map(self.unfinished, self.options.peers))

    def summary(self) -> list[str]:
        lines = sorted({row["gpu"] for row in self.rows.values() if row["gpu"]})
        for peer in self.options.peers:
            sets = [case.set for case in self.unfinished(peer)]
            left = ", ".join(f"{sets.count(name)} of {name}" for name in dict.fromkeys(sets))
            count = f"{len(self.cases) - len(sets)} of {len(self.cases)} cases"
            lines.append(f"{TITLES[peer]}: {count}" + (f"; UNFINISHED: {left}" if left else ""))
        # A wrong result counts even if the time ran out before it was timed.
        rows = {("jet", case): row for case, row in self.checks.items()} | self.rows
        faults = [row for row in rows.values() if row["status"] != "ok"]
        notes = [
            f"{row['status'].upper()} {row['peer']}: {case_of(row)}: {row['note'][:160]}"
            for row in faults
        ]
        ours = [note for note, row in zip(notes, faults, strict=True) if row["peer"] == "jet"]
        theirs = [note for note in notes if note not in ours]
        return [*lines, *ours, families(list(self.rows.values())), *theirs]
