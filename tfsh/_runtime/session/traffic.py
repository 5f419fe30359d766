"""Which queues the runs in flight may put into or take from."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tfsh._cancel import TICK
from tfsh._graph.graph import CONTROL, QUEUES, Graph
from tfsh._locks import OrderedLock, Rank

Use = tuple[str, str]  # a queue node, and 'enqueue' or 'dequeue'
_POLL = 0.002  # while a run of the graph may change a queue's size without telling us


def queue_uses(graph: Graph, needed: Sequence[str]) -> list[Use]:
    queues = {name for name in needed if graph.nodes[name].op in QUEUES}
    uses: set[Use] = set()
    for name in needed if queues else ():
        op = graph.nodes[name].op
        for ref in graph.inputs(name):
            if ref.output != CONTROL and (queue := graph.origin(ref).node) in queues:
                # Whatever else gets the handle, such as a function, may do either.
                ways = [way for way in ("enqueue", "dequeue") if way in op.lower() or not op.startswith("Queue")]
                uses.update((queue, way) for way in ways or ["close"])
    return sorted(uses)


class Traffic:
    """While `gate` is held no run joins `active`, so a queue that has an element, or room, keeps it."""

    def __init__(self) -> None:
        self.gate = OrderedLock(Rank.GATE)
        self.active: Counter[Use] = Counter()
        self.waiters: Counter[Use] = Counter()  # the enqueue and dequeue commands in progress
        self.changes = 0  # how often a queue may have changed
        self._news = threading.Condition()  # a leaf, over the three above

    def join(self, uses: Sequence[Use]) -> None:
        if uses:
            with self.gate, self._news:
                self.active.update(uses)

    def leave(self, uses: Sequence[Use]) -> None:
        """It needs no gate, so it cannot wait or be cancelled."""
        with self._news:
            self.active.subtract(uses)
            self.announce()

    @contextmanager
    def using(self, uses: Sequence[Use]) -> Iterator[None]:
        self.join(uses)
        try:
            yield
        finally:
            self.leave(uses)

    @contextmanager
    def waiting(self, use: Use) -> Iterator[None]:
        with self._news:
            self.waiters[use] += 1
        try:
            yield
        finally:
            with self._news:
                self.waiters[use] -= 1

    def announce(self) -> None:
        """Wake those who wait for a queue to change."""
        with self._news:
            self.changes += 1
            self._news.notify_all()

    def rest(self, seen: int) -> None:
        """Wait a moment, unless something has happened since `changes` was `seen`. Do not hold the gate."""
        with self._news:
            if self.changes == seen:
                self._news.wait(_POLL if +self.active else TICK)
