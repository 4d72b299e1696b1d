"""Takes a peer through a list of cases, in as many processes as its crashes make necessary."""

import csv
import datetime
import io
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import process
from process import Patience, Program
from table import BENCHES, COLUMNS, DEVICE_LOST, Case, Row

BURN_PEERS = ("jet", "stock")


def command(names: Sequence[str], binary: Path | None, device: str | None) -> list[str]:
    """A process runs one of burn's peers, or any of PyTorch's."""
    if names[0] in BURN_PEERS:
        return [str(binary), f"--backend={names[0]}", *([f"--device={device}"] if device else [])]
    return [sys.executable, str(BENCHES / "pytorch.py"), "--peers", *names]


@dataclass
class Peer:
    # Its program writes a row for each of these before it goes on to the next case.
    names: Sequence[str]
    program: Program
    commit: str
    # It gets each row as soon as there is one.
    take: Callable[[Row], None]
    # It gets what each process has printed. Without it, they print to the terminal.
    log: Callable[[str], None] | None = None

    @property
    def name(self) -> str:
        return " and ".join(self.names)

    def run(self, cases: Sequence[Case], patience: Patience) -> str:
        """Returns why the peer cannot run at all, if it cannot."""
        while cases and not patience.is_over:
            with tempfile.TemporaryDirectory() as scratch:
                done, ending = self.run_process(cases, patience, Path(scratch))
            if not ending.reason:
                break
            if done is None:
                return f"{self.name} did not get to its first case: {ending.reason}"
            # A peer that has lost its device has already said on which case.
            if done < len(cases) and (ending.code != DEVICE_LOST or not done):
                for name in self.names:
                    crash = {"peer": name, "status": "failed", "note": ending.reason}
                    self.take(self.stamped(cases[done]._asdict() | crash))
                done += 1
            cases = cases[done:]
        return ""

    def run_process(
        self, cases: Sequence[Case], patience: Patience, scratch: Path
    ) -> tuple[int | None, process.Ending]:
        """The count of its cases is None without their file, which it makes once its GPU works."""
        table, out = scratch / "cases.tsv", scratch / "rows.csv"
        table.write_text("".join("\t".join(line) + "\n" for line in (Case._fields, *cases)))
        taken = 0

        def progress() -> int:
            nonlocal taken
            text = process.text_of(out)
            whole_lines = io.StringIO(text[: text.rfind("\n") + 1])
            for row in list(csv.DictReader(whole_lines, restval=""))[taken:]:
                self.take(self.stamped(row))
                taken += 1
            return taken

        program = self.program.with_words(f"--cases={table}", f"--out={out}")
        outputs = (scratch / "output", scratch / "errors")
        ending = process.run(program, patience, outputs if self.log else None, progress)
        done = taken // len(self.names)
        if self.log:
            heading = f"{self.name}: {done} of {len(cases)} cases; {ending.reason or 'out of time'}"
            self.log("\n".join([heading, *map(process.text_of, outputs)]))
        return done if out.exists() else None, ending

    def stamped(self, row: Row) -> Row:
        date = datetime.datetime.now(datetime.UTC).date().isoformat()
        return dict.fromkeys(COLUMNS, "") | row | {"commit": self.commit, "date": date}
