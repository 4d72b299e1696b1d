"""The job `bench`: cases compile side by side, and are then timed one process at a time."""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import peers
from families import family, is_network
from markdown_report import TITLES, families
from peers import Peer
from process import Patience, Program
from table import (
    ATTENTION,
    LAYERS,
    PRODUCTS,
    Case,
    Row,
    case_of,
    load_cases,
    published_cases,
    select,
    write_rows,
)
from workshop import Workshop, chunks

# The share of the time left that a round may spend on compiling.
COMPILING = 1 / 3
# The seconds after which a case that has nothing left to compile counts as hung.
COMPILED_STALL = 60
# The cases in one compiling process, other than networks.
BATCH = 8
# Larger inputs would take the GPU's memory from the other workers.
MOST_ELEMENTS = 1 << 29


def elements(case: Case) -> int:
    """Those of its largest tensor. A product's shape has the sizes of three."""
    sizes = case.sizes
    return math.prod(sizes) // (min(sizes[-3:]) if case.set in PRODUCTS else 1)


def group(case: Case) -> str:
    """The cases of a group are timed in one process."""
    if case.set in ("models", "core"):
        return case.set
    if case.set in PRODUCTS | ATTENTION:
        return "products"
    if case.set in LAYERS:
        return "layers"
    return "neighbours" if case.set in ("odd", "sweep", "strided", "growth") else "other"


# Each round compiles and then times these peers on these groups. What matters most comes first.
ROUNDS = [
    [
        *(
            (peer, name)
            for name in ("products", "core", "models", "other", "neighbours")
            for peer in ("jet", "pytorch")
        ),
        ("torch_compile", "core"),
    ],
    [("jet", "layers"), ("pytorch", "layers")],
    [("torch_compile", "other"), ("torch_compile", "neighbours")],
    [("torch_compile", "models")],
    [("torch_compile", "layers"), ("torch_compile", "products")],
    [("stock", name) for name in ("core", "other", "models", "neighbours", "layers", "products")],
]


def group_for(peer: str, case: Case) -> str:
    # torch.compile takes minutes over a network, which would hold up the first round.
    return "models" if peer == "torch_compile" and is_network(case) else group(case)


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
        for round_ in ROUNDS:
            steps = [
                (peer, [case for case in self.cases if group_for(peer, case) == name])
                for peer, name in round_
                if peer in self.options.peers
            ]
            self.compile(steps)
            for peer, cases in steps:
                self.time(peer, cases)

    def launch(
        self,
        peer: str,
        flags: Sequence[str],
        cases: Sequence[Case],
        patience: Patience,
        take: Callable[[Row], None],
    ) -> str:
        workshop = self.workshop
        words = peers.command(peer, self.binary, "wgpu" if self.options.no_gpu else "cuda")
        if self.options.no_gpu and peer not in peers.BURN_PEERS:
            words.append("--device=cpu")
        words += [*flags, f"--cache-dir={workshop.scratch / 'peers'}"]
        words += ["--keep-cache"] if peer in ("jet", "torch_compile") else []
        # Each process would otherwise start a pool of compilers.
        variables = workshop.variables | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        program = Program(words, variables, workshop.folder())
        return Peer(peer, program, workshop.commit, take, workshop.log).run(cases, patience)

    def compile(self, steps: Sequence[tuple[str, list[Case]]]) -> None:
        """Eager PyTorch and stock burn take no part: what they tune beside others would be slow."""
        now, patience = time.monotonic(), self.workshop.patience
        patience = replace(patience, deadline=now + COMPILING * (patience.deadline - now))
        batches: list[tuple[str, Sequence[Case]]] = []
        for peer, cases in steps:
            if peer in ("jet", "torch_compile"):
                small = [case for case in cases if elements(case) <= MOST_ELEMENTS]
                operators = [case for case in small if not is_network(case)]
                batches += [(peer, [case]) for case in small if is_network(case)]
                batches += [(peer, batch) for batch in chunks(operators, BATCH)]
        # A network's training step compiles for the longest.
        batches.sort(key=lambda batch: family(batch[1][0]) != "training steps")

        def take(row: Row) -> None:
            if row["peer"] == "jet" and row["status"] != "failed":
                self.checks[case_of(row)] = row

        def work(peer: str, cases: Sequence[Case]) -> None:
            half = "--first-call-only" if peer == "torch_compile" else "--only=check"
            self.launch(peer, [half, "--memory=256"], cases, patience, take)

        self.workshop.side_by_side(partial(work, *batch) for batch in batches)
        # A case may have failed because the others had the GPU's memory.
        ours = [cases for peer, cases in batches if peer == "jet"]
        failed = [[case for case in cases if case not in self.checks] for cases in ours]
        if not patience.is_over:
            self.workshop.side_by_side(partial(work, "jet", cases) for cases in failed if cases)
        if batches:
            self.workshop.log(f"compiling has ended, with {len(self.checks)} cases checked so far")

    def time(self, peer: str, cases: list[Case]) -> None:
        def take(row: Row) -> None:
            case = case_of(row)
            if row["status"] == "unchecked":
                row |= {column: self.checks[case][column] for column in ("status", "note")}
            self.rows[peer, case] = row
            self.save()

        checked = [case for case in cases if peer == "jet" and case in self.checks]
        others = [case for case in cases if case not in checked]
        patience = self.workshop.patience
        if peer == "stock":
            patience = Patience(patience.deadline)
        short = replace(patience, stall=min(patience.stall, COMPILED_STALL))
        for some, flags, allowed in ((checked, ["--only=time"], short), (others, [], patience)):
            if some and not patience.is_over:
                flags = [*flags, f"--memory={self.options.memory}"]
                if problem := self.launch(peer, flags, some, allowed, take):
                    self.workshop.problems.append(problem)

    def save(self) -> None:
        write_rows(self.workshop.csv, self.rows.values())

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
