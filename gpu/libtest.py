"""Runs chosen tests of a Rust test program, and tells what became of each."""

import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import process
from process import Program
from workshop import Workshop

START = re.compile(r"^test (\S+) .*?\.\.\. ", re.MULTILINE)
VERDICT = re.compile(r"^(ok|FAILED|ignored)\b", re.MULTILINE)
END = re.compile(r"^(failures:$|test result:)", re.MULTILINE)


class Outcome(NamedTuple):
    # ok, failed, ignored, unfinished, or crashed, which is also said of a test that hangs.
    status: str
    note: str = ""


UNFINISHED = Outcome("unfinished")


def outcomes(output: str) -> dict[str, Outcome]:
    """Those of the tests that have ended, in their order."""
    _, *parts = START.split(END.split(output)[0])
    found = {}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        if verdicts := VERDICT.findall(text):
            _, _, report = output.partition(f"---- {name} ")
            message = END.split(report.partition("\n")[2].partition("\n---- ")[0])[0]
            found[name] = Outcome(verdicts[-1].lower(), " ".join(message.split())[:400])
    return found


class Suite:
    def __init__(self, workshop: Workshop, name: str, takes_many_filters: bool) -> None:
        self.workshop = workshop
        self.path = workshop.unpack(name)
        self.takes_many_filters = takes_many_filters
        listing = subprocess.run([self.path, "--list"], capture_output=True, text=True, timeout=60)
        self.names: list[str] = re.findall(r"^(\S+): test$", listing.stdout, re.MULTILINE)
        if not self.names:
            raise SystemExit(f"{name} lists no tests: {listing.stderr}")

    def selection(self, names: Sequence[str]) -> list[str]:
        if self.takes_many_filters or len(names) == 1:
            return ["--test-threads=1", "--exact", *names]
        return ["--exact", *(f"--skip={name}" for name in self.names if name not in names)]

    def run(
        self,
        names: Sequence[str],
        take: Callable[[str, Outcome], None],
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """Opening a GPU takes seconds, so the tests share a process until one ends it."""
        folder, left = self.workshop.folder(), list(names)
        while left and not self.workshop.patience.is_over:
            words = [str(self.path), *self.selection(left)]
            program = Program(words, {**self.workshop.variables, **(variables or {})}, folder)
            found = self.run_process(program, left, folder)
            for name, outcome in found.items():
                take(name, outcome)
            left = [name for name in left if name not in found]

    def run_process(self, program: Program, names: list[str], folder: Path) -> dict[str, Outcome]:
        outputs, began = (folder / "output", folder / "errors"), self.workshop.seconds()

        def progress() -> int:
            return len(START.findall(process.text_of(outputs[0])))

        ending = process.run(program, self.workshop.patience, outputs, progress)
        output, errors = map(process.text_of, outputs)
        found = {name: outcome for name, outcome in outcomes(output).items() if name in names}
        has_failed = any(outcome.status == "failed" for outcome in found.values())
        if ending.reason and (len(found) < len(names) or (ending.code != 0 and not has_failed)):
            started = [name for name in START.findall(output) if name in names]
            waiting = [name for name in (*started, *names) if name not in found]
            note = f"{ending.reason}: {' '.join(errors.split())[-300:]}"
            found[waiting[0] if waiting else names[-1]] = Outcome("crashed", note)
        took = self.workshop.seconds() - began
        heading = f"{len(names)} from {names[0]} in {took:.0f} s; {ending.reason or 'out of time'}"
        self.workshop.log(heading if ending.code == 0 else f"{heading}\n{output}\n{errors}")
        return found
