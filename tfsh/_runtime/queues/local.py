"""Enqueue and dequeue that can be cancelled and never lose or repeat an element.

TensorFlow's own time-outs do both, so a call goes to the library only once the queue's size shows that it cannot block.
That holds unless a run of the graph competes for the same end of the queue. Then the call is a `Move`, which can be
cancelled and knows whether it went through.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tfsh._cancel import Cancel
from tfsh._errors import InputError, StatusError, TensorFlowError, counted
from tfsh._graph import dtypes, protos
from tfsh._graph.builder import Builder
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import Ref
from tfsh._library import native
from tfsh._model.queues import QueueNode, named_nodes
from tfsh._runtime.queues.move import Move
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step
from tfsh._values.tensor import Tensor

Element = list[Tensor]
_V = TypeVar("_V")


class Queue:
    """Its steps are all prepared in advance, since the session's lock must not be taken under the traffic gate."""

    def __init__(self, session: Session, node: QueueNode) -> None:
        self.session, self.node = session, node
        self.held: deque[Element] = deque()  # taken from TensorFlow's queue, and not yet delivered
        self._traffic = session.traffic
        self._turns = {"enqueue": threading.Lock(), "dequeue": threading.Lock()}
        self._moves: dict[str, Move] = {}  # each is made and used during a turn at its end
        self._types = types = [spec.dtype or dtypes.FLOAT32 for spec in node.components]
        build, version = Builder(session.scope()), "V2" if node.op.endswith("V2") else ""
        closed = build.node(f"QueueIsClosed{version}", node.name)
        size = build.node(f"QueueSize{version}", node.name, after=[closed])
        close = build.node(f"QueueClose{version}", node.name, cancel_pending_enqueues=True)
        self._feeds = self._values = [build.placeholder(dtype) for dtype in types]
        put = build.node(f"QueueEnqueue{version}", node.name, *self._feeds, Tcomponents=types).node
        take = build.node(f"QueueDequeue{version}", node.name, component_types=types).node
        self._add(build.new)
        self.specs: Sequence[Spec] = node.components  # what `enqueue` takes
        if "enqueue" in node.ids:
            placeholder, put, _ = named_nodes(node.ids["enqueue"])
            self._feeds = [Ref(placeholder)]
            self._values = session.model.graph.inputs(put)[1 : 1 + len(types)]
            if self._values[0] != Ref(placeholder):  # the graph converts it on the way
                self.specs = session.specs(self._feeds)
        self.state_refs = [size, closed]
        self._state = Step(session, [], self.state_refs)
        self._close = Step(session, [], [], [close.node])
        self._put = Step(session, self._feeds, [], [put])
        self._take = Step(session, [], [Ref(take, at) for at in range(len(types))])

    def _add(self, nodes: Sequence[protos.NodeDef], rehearse: bool = True) -> None:
        """On a cluster they go on the queue's task, so that no element is in transit when a step is stopped."""
        for node in nodes if self.session.link else ():
            node.device = self.node.device
        self.session.extend(nodes, rehearse=rehearse, placed=bool(self.node.alias))

    def set_aside(self) -> int:
        """How many elements have left TensorFlow's queue, and come before those in it."""
        return len(self.held)

    def element(self, values: Sequence[_V], convert: Callable[[_V, Spec, str], Tensor]) -> Element:
        """One element from a value for each component."""
        label = f"queue {self.node.label}"
        if len(values) != len(self.specs):
            message = f"{label} takes {counted(len(self.specs), 'value')} an element, not {len(values)}"
            raise InputError(message, f"its components: {', '.join(map(str, self.specs))}")
        return [convert(value, spec, label) for value, spec in zip(values, self.specs, strict=True)]

    def exhausted(self) -> TensorFlowError:
        return StatusError(f"queue {self.node.label} is closed and empty", code="OUT_OF_RANGE")

    def state(self) -> tuple[int, bool]:
        """The size of TensorFlow's queue, without `held`, and whether it is closed."""
        size, closed = self._state.run()
        return int(size.array), bool(closed.array)

    def waiters(self, way: str) -> int:
        """How many commands and runs are at this end of the queue."""
        use = (self.node.name, way)
        return self._traffic.waiters[use] + self._traffic.active[use]

    def close(self) -> None:
        with self._traffic.gate:
            self._close.run()
        self._traffic.announce()

    def enqueue(self, element: Element, cancel: Cancel) -> None:
        """If this raises, the element is not in the queue."""
        self.session.used = True
        with self._turn("enqueue", cancel):
            while True:
                with self._traffic.gate:
                    if cancel.interrupts:
                        cancel.check()
                    seen = self._traffic.changes
                    size, closed = self.state()
                    if closed:
                        raise StatusError(f"queue {self.node.label} is closed", code="CANCELLED")
                    if self._contested("enqueue"):
                        break
                    if self.node.capacity is None or size < self.node.capacity:
                        self._put_now(element)
                        self._traffic.announce()
                        return
                cancel.check()
                self._traffic.rest(seen)
            self._contest("enqueue", element, cancel)

    @contextmanager
    def dequeue(self, count: int, cancel: Cancel) -> Iterator[list[Element]]:
        """The next `count` elements, or all that a closed queue has left. They are gone only if the block succeeds."""
        self.session.used = True
        with self._turn("dequeue", cancel):
            while len(self.held) < count and self._gather(count, cancel):
                pass
            if cancel.interrupts:
                cancel.check()
            elements = list(itertools.islice(self.held, count))
            yield elements
            for _ in elements:
                self.held.popleft()

    def _gather(self, count: int, cancel: Cancel) -> bool:
        """Move what can be had into `held`, or wait a little. False once nothing more can come."""
        with self._traffic.gate:
            seen = self._traffic.changes
            size, closed = self.state()
            if closed and not size:
                return False
            contested = self._contested("dequeue")
            wanted, ready = count - len(self.held), size if closed else size - self.node.reserve
            # Elements stay where the graph can reach them until there are enough, or no room for more.
            if not contested and (ready >= wanted or (ready > 0 and (closed or size == self.node.capacity))):
                for _ in range(min(ready, wanted)):
                    self.held.append(self._take_now())
                self._traffic.announce()
                return True
        if not contested:
            cancel.check()
            self._traffic.rest(seen)
            return True
        try:
            self.held.append(self._contest("dequeue", [], cancel))
        except TensorFlowError as error:
            if error.code != "OUT_OF_RANGE":
                raise
        return True

    @contextmanager
    def _turn(self, way: str, cancel: Cancel) -> Iterator[None]:
        with cancel, self._traffic.waiting((self.node.name, way)), cancel.holding(self._turns[way]):
            yield

    def _contested(self, way: str) -> bool:
        return self._traffic.active[self.node.name, way] > 0

    def _named(self, way: str, tensors: Element | None) -> Element:
        request = native.sessions.enqueue_named if way == "enqueue" else native.sessions.dequeue_named
        try:
            return self.session.worker.fetch(request, self.session.number, self.node.ids[way], tensors=tensors)[1]
        except TensorFlowError as error:
            raise self.session.explain(error) from None

    def _put_now(self, element: Element) -> None:
        if "enqueue" in self.node.ids:
            self._named("enqueue", element)
        else:
            self._put.run(element)

    def _take_now(self) -> Element:
        if "dequeue" in self.node.ids and len(self._types) == 1:  # the named call would drop the other components
            return self._named("dequeue", None)
        return self._take.run()

    def _contest(self, way: str, element: Element, cancel: Cancel) -> Element:
        if way not in self._moves:
            feeds, values = (self._feeds, self._values) if way == "enqueue" else ([], [])
            self._moves[way] = Move(self.session, self.node, self._add, feeds, values)
        return self._moves[way].run(element, cancel)
