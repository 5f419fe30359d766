"""The order of locks, and the lock that keeps to it.

A thread takes locks in this order, and may skip any:

1. A turn: at one end of a queue, at a partial run, at a trial, at the debugger. It may be held for a whole command.
   These are plain locks, which `Cancel.holding` takes. That of a gradient's problem or the eager context is
   an `OrderedLock` of rank TURN.
2. HOST: the workspace's, over starting or replacing the library, the model or the session.
3. SESSION: over growing the session's graph, and the caches that go with it.
4. GATE: the traffic gate, over a look at a queue's size and the move that relies on it.
5. A leaf: a plain lock over a few statements that neither wait nor take another lock.

Every wait for one of the first four ends when the command is cancelled or its time is up.
"""

from __future__ import annotations

import threading
from enum import IntEnum

from tfsh._cancel import TICK, Cancel, current
from tfsh._errors import StatusError


class Rank(IntEnum):
    TURN = 1
    HOST = 2
    SESSION = 3
    GATE = 4


class _Held(threading.local):
    def __init__(self) -> None:
        self.ranks: list[Rank] = []


_held = _Held()


class OrderedLock:
    """A re-entrant lock. A thread that asks for it out of order never waits, so no circle of waits can form.

    That happens when the library dies under a thread that holds a later lock, whose work is lost anyway.
    """

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._lock = threading.RLock()

    def acquire(self, cancel: Cancel | None = None) -> None:
        """Without `cancel`, the wait ends with the command that this thread works for."""
        if not self._lock.acquire(blocking=False):
            self._wait(cancel or current.get())
        _held.ranks.append(self._rank)

    def _wait(self, cancel: Cancel | None) -> None:
        if any(rank > self._rank for rank in _held.ranks):
            raise StatusError("another client was changing the session", "run it again", code="ABORTED")
        while not self._lock.acquire(timeout=TICK):
            if cancel is not None:
                cancel.check()

    def release(self) -> None:
        _held.ranks.remove(self._rank)
        self._lock.release()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()
