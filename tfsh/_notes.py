"""Notes that wait until a command ends. Each belongs to the client whose work caused it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

pending: ContextVar[list[str] | None] = ContextVar("pending notes", default=None)


@contextmanager
def collecting(notes: list[str]) -> Iterator[None]:
    """Inside the block, what this thread's work notes goes to `notes`."""
    token = pending.set(notes)
    try:
        yield
    finally:
        pending.reset(token)


def take() -> list[str]:
    """The notes that have been collected so far, which are then forgotten."""
    waiting = pending.get() or []
    notes = waiting.copy()
    waiting.clear()
    return notes
