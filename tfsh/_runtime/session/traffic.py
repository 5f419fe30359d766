"""Which queues the runs in flight may put into or take from."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tfsh._graph.graph import CONTROL, QUEUES, Graph
from tfsh._runtime.session.session import Session

Use = tuple[str, str]  # a queue node, and 'enqueue' or 'dequeue'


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
        self.gate = threading.Condition()
        self.active: Counter[Use] = Counter()

    def join(self, uses: Sequence[Use]) -> None:
        with self.gate:
            self.active.update(uses)

    def leave(self, uses: Sequence[Use]) -> None:
        with self.gate:
            self.active.subtract(uses)
            self.gate.notify_all()

    @contextmanager
    def using(self, uses: Sequence[Use]) -> Iterator[None]:
        self.join(uses)
        try:
            yield
        finally:
            self.leave(uses)


def traffic(session: Session) -> Traffic:
    return session.once(Traffic, Traffic)
