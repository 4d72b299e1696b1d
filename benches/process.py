"""Runs a program that may crash, hang or outlast the time that is left."""

import contextlib
import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

# Once it is set, every running program is ended, and no other starts.
INTERRUPTED = threading.Event()
# cubecl's compiler recurses deeply, and .cargo/config.toml reaches only what cargo starts.
STACK = {"RUST_MIN_STACK": str(64 << 20)}
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Patience:
    """When a program is ended: at a `time.monotonic()`, or after some seconds without progress."""

    deadline: float = math.inf
    stall: float = math.inf

    @property
    def is_over(self) -> bool:
        return INTERRUPTED.is_set() or time.monotonic() >= self.deadline


@dataclass(frozen=True)
class Program:
    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None
    # A folder that has a file named for its process group while it runs.
    roster: Path | None = None

    def with_words(self, *more: str) -> "Program":
        return replace(self, words=[*self.words, *more])


class Ending(NamedTuple):
    code: int | None
    # Why the program is to blame for ending here. Empty if the time ran out.
    reason: str


def run(
    program: Program,
    patience: Patience,
    outputs: tuple[Path, Path] | None = None,
    progress: Callable[[], int] = int,
) -> Ending:
    """`outputs` are files for its output and errors. `progress` is polled to the very end."""
    with contextlib.ExitStack() as stack:
        out = errors = None
        if outputs:
            out, errors = (stack.enter_context(path.open("w")) for path in outputs)
        try:
            process = subprocess.Popen(
                program.words,
                cwd=program.folder,
                env=STACK | dict(os.environ) | dict(program.variables),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                process_group=0,
            )
        except OSError as error:
            return Ending(None, f"the process did not start: {error}")
        stack.callback(end, process)
        if program.roster:
            entry = program.roster / str(process.pid)
            entry.touch()
            stack.callback(entry.unlink)

        done, since = 0, time.monotonic()
        while True:
            code = process.poll()
            if (now_done := progress()) != done:
                done, since = now_done, time.monotonic()
            if code is not None:
                return Ending(code, f"the process ended with code {code}")
            if patience.is_over:
                return Ending(None, "")
            if time.monotonic() - since > patience.stall:
                return Ending(None, f"no progress for {patience.stall:.0f} s")
            time.sleep(POLL_SECONDS)


def end(process: "subprocess.Popen[bytes]") -> None:
    """Ends its children too. One that is stuck in the GPU's driver is left behind."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)


def text_of(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""
