"""Lets several processes compile side by side, and use one GPU in turn.

They share a folder, with the file that they lock and a roster of their process groups.
"""

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path


class Turns:
    def __init__(self, folder: Path) -> None:
        self.roster = folder / "roster"
        self.roster.mkdir(parents=True, exist_ok=True)
        self.lock = (folder / "lock").open("w")
        # The seconds spent in waiting for a turn.
        self.waited = 0.0

    def take(self) -> None:
        start = time.perf_counter()
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        self.waited += time.perf_counter() - start

    def give_up(self) -> None:
        fcntl.flock(self.lock, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Stops the others for part of a turn, so that they take no time from the host."""
        self.tell_others(signal.SIGSTOP)
        try:
            yield
        finally:
            self.tell_others(signal.SIGCONT)

    def recover(self) -> None:
        """Resumes the others, in case a process has ended while it was alone."""
        self.take()
        self.tell_others(signal.SIGCONT)
        self.give_up()

    def tell_others(self, number: signal.Signals) -> None:
        for group in {int(entry.name) for entry in self.roster.iterdir()} - {os.getpgrp()}:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, number)
