"""What both jobs work with: the bundle's programs, a clock, a log, scratch space and workers."""

import argparse
import lzma
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from process import Patience

BUNDLE = Path(__file__).resolve().parent
ENTRY_CHARS = 40_000
LOG_CHARS = 12_000_000
SUMMARY_CHARS = 9_000

T = TypeVar("T")
Task = Callable[[], None]


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]


class Workshop:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.start = time.monotonic()
        self.patience = Patience(self.start + options.limit, options.stall)
        self.workers: int = options.workers
        self.scratch = scratch
        self.commit = (BUNDLE / "commit").read_text()
        # What went wrong, other than a test or a case.
        self.problems: list[str] = []
        self.lock = threading.RLock()
        # The caches start cold, and all processes share them.
        self.variables = {
            "XDG_CACHE_HOME": str(scratch / "cache"),
            "CUDA_CACHE_PATH": str(scratch / "driver"),
            "CUDA_CACHE_MAXSIZE": str(4000 << 20),
            "RUST_BACKTRACE": "0",
        }
        options.out.mkdir(parents=True, exist_ok=True)
        self.csv: Path = options.out / f"{options.job}.csv"
        self.csv.with_suffix(".log").write_text("")
        self.logged = 0

    def seconds(self) -> float:
        return time.monotonic() - self.start

    def unpack(self, name: str) -> Path:
        packed, program = BUNDLE / f"{name}.xz", self.scratch / name
        if not packed.exists():
            raise SystemExit(f"this bundle was packed without {name}")
        program.write_bytes(lzma.decompress(packed.read_bytes()))
        program.chmod(0o755)
        return program

    def folder(self, cubecl_toml: str = "") -> Path:
        """A new working directory, with these settings of cubecl's."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        if cubecl_toml:
            (folder / "cubecl.toml").write_text(cubecl_toml)
        return folder

    def log(self, text: str) -> None:
        if len(text) > ENTRY_CHARS:
            text = f"{text[: ENTRY_CHARS // 2]}\n...\n{text[-ENTRY_CHARS // 2 :]}"
        with self.lock, self.csv.with_suffix(".log").open("a") as file:
            text = text if self.logged < LOG_CHARS else text.partition("\n")[0][:200]
            self.logged += file.write(f"=== [{self.seconds():.0f} s] {text.rstrip()}\n")

    def side_by_side(self, tasks: Iterable[Task]) -> None:
        """Starts the tasks in order. An exception in one is reported, and stops no other."""

        def guarded(task: Task) -> None:
            try:
                task()
            except Exception as error:
                self.log(traceback.format_exc())
                self.problems.append(f"the script failed: {error!r}")

        with ThreadPoolExecutor(self.workers) as pool:
            list(pool.map(guarded, tasks))

    def conclude(self, lines: Sequence[str]) -> None:
        heading = f"{self.csv.stem} of commit {self.commit}, after {self.seconds():.0f} s"
        text = "\n".join([heading, *list(dict.fromkeys(self.problems))[:8], *lines]) + "\n"
        self.csv.with_suffix(".txt").write_text(text)
        if len(text) > SUMMARY_CHARS:
            text = f"{text[:SUMMARY_CHARS]}\n(the rest is in {self.csv.stem}.txt)\n"
        print(text, end="", flush=True)
