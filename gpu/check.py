"""The job `check`: our suite with its forced plans, the sanitizers, and burn's suite."""

import argparse
import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, groupby, zip_longest

import sanitizers
from libtest import UNFINISHED, Outcome, Suite
from workshop import Task, Workshop, chunks

BACKEND = ["suite", "sanitizers", "burn"]
# The plugin's suite and sanitizers come in a bundle of their own.
PARTS = [*BACKEND, "plugin"]
PROBE = "its planted fault"
# Each fills the GPU's memory.
ALONE = (
    "failures::a_lack_of_memory_is_named",
    "failures::cached_memory_is_freed_before_the_device_is_full",
)
# Each takes a quarter of it or more, so they follow one another.
LARGE = ("large::", "plans::reduce::a_buffer_of_more_than")
# Each compiles very many kernels, so it starts early and has a process to itself.
SLOW = (
    "convergence::",
    "training::",
    "plans::conv2d::wide_indices",
    "plans::matmul::wgmma::",
    "plans::attention::tiles",
    "plans::attention::grouped",
    "plans::conv2d::wgmma::shape_2",
    "plans::conv2d::tiles_in_registers",
)
PROGRAMS = "programs::random_programs_match_ndarray"
SEEDS = [f"{first}..{first + 50}" for first in range(0, 300, 50)]
# The tests in one process: enough to pay for its start, and few enough to even out the workers.
OUR_BATCH = 6
BURNS_BATCH = 100
GOOD = ("ok", "ignored", "fails on stock too", "refused")
# Stock burn cannot store such a tensor either, but only a test that reads it would fail there.
REFUSAL = "burn-jet: a quantized tensor needs elements, in rows of"


class Check:
    def __init__(self, workshop: Workshop, options: argparse.Namespace) -> None:
        self.workshop = workshop
        self.filters: list[str] = options.filter
        # By the part and the name of a test. All are unfinished until they end.
        self.outcomes: dict[tuple[str, str], Outcome] = {}
        self.alone: list[Task] = []
        self.probes: list[Task] = []
        self.tasks: dict[str, list[Task]] = {part: [] for part in PARTS}

        if {"suite", "sanitizers"} & set(options.parts):
            ours = Suite(workshop, "cuda", takes_many_filters=False)
            if "suite" in options.parts:
                self.add_our_suite(ours, "suite")
            if "sanitizers" in options.parts:
                if missing := set(sanitizers.CHOSEN) - set(ours.names):
                    workshop.problems.append(f"the suite has no {', '.join(sorted(missing))}")
                self.add_sanitizers(ours, "", options.every_plan)
        if "plugin" in options.parts:
            plugin = Suite(workshop, "plugin", takes_many_filters=False)
            self.add_our_suite(plugin, "plugin")
            self.add_sanitizers(plugin, "plugin ", options.every_plan)
        if "burn" in options.parts:
            self.add_burns_suite(Suite(workshop, "burn_suite_cuda", takes_many_filters=True))
        for filter_ in self.filters:
            if not any(filter_ in name for _, name in self.outcomes):
                raise SystemExit(f"no test matches the filter `{filter_}`")
        self.save()

    def selected(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if any(part in name for part in self.filters or [""])]

    def expect(self, part: str, names: Iterable[str]) -> None:
        self.outcomes |= {(part, name): UNFINISHED for name in names}

    def take(self, part: str, name: str, outcome: Outcome) -> None:
        self.outcomes[part, name] = outcome

    def add_our_suite(self, suite: Suite, part: str) -> None:
        names, take = self.selected(suite.names), partial(self.take, part)
        self.expect(part, (name for name in names if name != PROGRAMS))
        self.alone += [partial(suite.run, [name], take) for name in names if name in ALONE]
        large = [name for name in names if name.startswith(LARGE)]

        def one_by_one() -> None:
            for name in large:
                suite.run([name], take)

        def programs(seeds: str) -> None:
            suite.run(
                [PROGRAMS],
                lambda name, outcome: take(f"{name} {seeds}", outcome),
                {"BURN_JET_TEST_PROGRAMS": seeds},
            )

        tasks = self.tasks[part]
        tasks.append(one_by_one)
        if PROGRAMS in names:
            self.expect(part, (f"{PROGRAMS} {seeds}" for seeds in SEEDS))
            tasks += [partial(programs, seeds) for seeds in SEEDS]
        slow = [name for name in names if name.startswith(SLOW)]
        tasks += [partial(suite.run, [name], take) for name in slow]
        rest = [name for name in names if name not in (*ALONE, *large, *slow, PROGRAMS)]
        size = min(OUR_BATCH, len(rest) // (2 * self.workshop.workers) + 1)
        tasks += [partial(suite.run, batch, take) for batch in chunks(rest, size)]

    def add_sanitizers(self, suite: Suite, prefix: str, every_plan: bool) -> None:
        plans = [name for name in suite.names if name.startswith("plans::")]
        chosen = [name for name in sanitizers.CHOSEN if name in plans]
        names = self.selected(plans if every_plan else chosen)

        def probe(tool: str) -> None:
            self.take(prefix + tool, PROBE, sanitizers.probe(suite, tool))

        def check(tool: str, name: str) -> None:
            if self.outcomes[prefix + tool, PROBE].status == "ok":
                self.take(prefix + tool, name, sanitizers.check(suite, tool, name))

        for tool in sanitizers.TOOLS if names else ():
            self.expect(prefix + tool, [PROBE, *names])
            self.probes.append(partial(probe, tool))
        self.tasks["sanitizers"] += [
            partial(check, tool, name) for name in names for tool in sanitizers.TOOLS
        ]

    def add_burns_suite(self, suite: Suite) -> None:
        def run(part: str, names: Sequence[str]) -> None:
            """Stock burn runs only what we fail. Until it has, such a test is not judged."""
            failures: dict[str, tuple[str, Outcome]] = {}

            def take_ours(name: str, outcome: Outcome) -> None:
                if outcome.status != "failed":
                    return self.take(part, name, outcome)
                if REFUSAL in outcome.note:
                    return self.take(part, name, Outcome("refused", outcome.note))
                twin = name.replace("::ours::jet_", "::ours::").replace("::ours::", "::stock::")
                failures[twin] = (name, outcome)
                self.take(part, name, Outcome("unfinished", f"we fail: {outcome.note}"))

            def take_stocks(twin: str, outcome: Outcome) -> None:
                name, ours = failures[twin]
                status = "fails on stock too" if outcome.status not in GOOD else "failed"
                self.take(part, name, Outcome(status, ours.note))

            suite.run(names, take_ours)
            if unknown := set(failures) - set(suite.names):
                raise LookupError(f"stock burn has no {min(unknown)}")
            suite.run(list(failures), take_stocks)

        # A name is `dtype::ours::part::...`, and a process can run the tests of one dtype only.
        ours = self.selected(name for name in suite.names if "::ours::" in name)
        for (dtype, _, section), group in groupby(ours, lambda name: name.split("::")[:3]):
            part, names = f"burn {dtype} {section}", list(group)
            self.expect(part, names)
            self.tasks["burn"] += [
                partial(run, part, batch) for batch in chunks(names, BURNS_BATCH)
            ]

    def run(self) -> None:
        def saved(task: Task) -> None:
            if not self.workshop.patience.is_over:
                task()
                self.save()

        # The parts take turns, so that a slow one cannot keep the others from starting.
        mixed = [task for task in chain(*zip_longest(*self.tasks.values())) if task]
        for tasks in (*([task] for task in self.alone), self.probes, mixed):
            self.workshop.side_by_side(partial(saved, task) for task in tasks)

    def save(self) -> None:
        draft = self.workshop.csv.with_suffix(".partial")
        with self.workshop.lock:
            with draft.open("w", newline="") as file:
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(["part", "test", *Outcome._fields])
                writer.writerows([*key, *outcome] for key, outcome in list(self.outcomes.items()))
            draft.replace(self.workshop.csv)

    def passed(self) -> bool:
        return all(outcome.status in GOOD for outcome in self.outcomes.values())

    def summary(self) -> list[str]:
        counts: dict[str, Counter[str]] = {}
        for (part, _), outcome in self.outcomes.items():
            counts.setdefault(part, Counter())[outcome.status] += 1
        lines = [
            f"{part}: {', '.join(f'{count} {status}' for status, count in sorted(found.items()))}"
            for part, found in counts.items()
        ]
        for status in ("crashed", "failed", "unfinished"):
            lines += [
                f"{status.upper()} {part}: {name} {outcome.note[:240]}".rstrip()
                for (part, name), outcome in self.outcomes.items()
                if outcome.status == status
            ]
        return lines
