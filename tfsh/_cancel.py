"""Time limits and interruptions, as something that waiting code asks about."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock, RLock

from tfsh._errors import Error, Interrupted, TimedOut

TICK = 0.02  # how long a wait may go without asking


class Cancel:
    """One for each command. `say` reaches the user at once; with it, a user is there to press Ctrl-C again."""

    __slots__ = ("deadline", "interrupts", "say", "seconds", "shields")

    def __init__(self, seconds: float | None = None, say: Callable[[str], None] | None = None) -> None:
        self.interrupts = 0
        self.shields = 0
        self.say = say
        self.limit(seconds)

    def limit(self, seconds: float | None) -> None:
        """Time out `seconds` from now."""
        self.seconds = seconds
        self.deadline = None if seconds is None else time.monotonic() + seconds

    def interrupt(self) -> None:
        self.interrupts += 1

    def reason(self) -> Error | None:
        if self.interrupts:
            return Interrupted("interrupted")
        if self.deadline is not None and time.monotonic() >= self.deadline:
            return TimedOut(f"timed out after {self.seconds:g} s")
        return None

    def check(self) -> None:
        if reason := self.reason():
            raise reason

    def __enter__(self) -> None:
        """Inside `with cancel:`, Ctrl-C is only counted and raises nothing, so that no result is dropped halfway."""
        self.shields += 1

    def __exit__(self, *_: object) -> None:
        self.shields -= 1

    @contextmanager
    def holding(self, lock: Lock | RLock) -> Iterator[None]:
        while not lock.acquire(timeout=TICK):
            self.check()
        try:
            yield
        finally:
            lock.release()


current: ContextVar[Cancel | None] = ContextVar("the Cancel of the command that this thread works for", default=None)
