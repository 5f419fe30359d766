"""Enqueue and dequeue that can be cancelled and never lose or repeat an element.

TensorFlow's own time-outs do both, so a call goes to the library only once the queue's size shows that it cannot block.
That holds unless a run of the graph competes for the same end of the queue. Then the call is a guarded step, which also
records in private variables that it went through, for the case that it is cancelled at that very moment.
"""

from __future__ import annotations

import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tfsh._cancel import TICK, Cancel
from tfsh._errors import InputError, Interrupted, StatusError, TensorFlowError, TimedOut, counted
from tfsh._graph import dtypes, protos
from tfsh._graph.attrs import make_node, make_placeholder, shape_proto
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import Ref
from tfsh._library import native
from tfsh._model.queues import QueueNode, find_queue, named_nodes, queue_nodes
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step
from tfsh._runtime.session.traffic import traffic
from tfsh._values.tensor import Tensor

if TYPE_CHECKING:
    from tfsh._runtime.queues.move import Move

Element = list[Tensor]
_V = TypeVar("_V")
_POLL = 0.002  # while a run of the graph may change the size without telling us


class Queue:
    def __init__(self, session: Session, node: QueueNode) -> None:
        self.session, self.node = session, node
        self.held: deque[Element] = deque()  # taken from TensorFlow's queue, and not yet delivered
        self.waiters: Counter[str] = Counter()
        self._traffic = traffic(session)
        self._turns = {"enqueue": threading.Lock(), "dequeue": threading.Lock()}
        self._tickets = itertools.count(1)
        self._scope = scope = session.scope()
        self._types = types = [spec.dtype or dtypes.FLOAT32 for spec in node.components]
        version = "V2" if node.op.endswith("V2") else ""
        self._feeds = [Ref(f"{scope}value{at}") for at in range(len(types))]
        self._put, self._take = f"{scope}enqueue", f"{scope}dequeue"
        self._add(
            [
                make_node(f"{scope}closed", f"QueueIsClosed{version}", [node.name]),
                make_node(f"{scope}size", f"QueueSize{version}", [node.name, f"^{scope}closed"]),
                make_node(f"{scope}close", f"QueueClose{version}", [node.name], cancel_pending_enqueues=True),
                *(make_placeholder(ref.node, dtype) for ref, dtype in zip(self._feeds, types, strict=True)),
                make_node(self._put, f"QueueEnqueue{version}", [node.name, *self._feeds], Tcomponents=types),
                make_node(self._take, f"QueueDequeue{version}", [node.name], component_types=types),
            ]
        )
        self.specs: Sequence[Spec] = node.components  # what `enqueue` takes
        if "enqueue" in node.ids:
            placeholder, self._put, _ = named_nodes(node.ids["enqueue"])
            self._feeds = [Ref(placeholder)]
            if session.model.graph.inputs(self._put)[1] != Ref(placeholder):  # the graph converts it on the way
                self.specs = session.specs(self._feeds)
        self.state_refs = [Ref(f"{scope}size"), Ref(f"{scope}closed")]
        self._state = Step(session, [], self.state_refs)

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

    def close(self) -> None:
        with self._traffic.gate:
            self._step("close", [], [], [f"{self._scope}close"]).run()
            self._traffic.gate.notify_all()

    def enqueue(self, element: Element, cancel: Cancel) -> None:
        """If this raises, the element is not in the queue."""
        self.session.used = True
        with self._turn("enqueue", cancel):
            while True:
                with self._traffic.gate:
                    if cancel.interrupts:
                        cancel.check()
                    size, closed = self.state()
                    if closed:
                        raise StatusError(f"queue {self.node.label} is closed", code="CANCELLED")
                    if self._contested("enqueue"):
                        break
                    if self.node.capacity is None or size < self.node.capacity:
                        self._put_now(element)
                        self._traffic.gate.notify_all()
                        return
                    self._pause(cancel)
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
            size, closed = self.state()
            if closed and not size:
                return False
            if not self._contested("dequeue"):
                wanted, ready = count - len(self.held), size if closed else size - self.node.reserve
                # Elements stay where the graph can reach them until there are enough, or no room for more.
                if ready >= wanted or (ready > 0 and (closed or size == self.node.capacity)):
                    for _ in range(min(ready, wanted)):
                        self.held.append(self._take_now())
                    self._traffic.gate.notify_all()
                else:
                    self._pause(cancel)
                return True
        try:
            self.held.append(self._contest("dequeue", [], cancel))
        except TensorFlowError as error:
            if error.code != "OUT_OF_RANGE":
                raise
        return True

    @contextmanager
    def _turn(self, way: str, cancel: Cancel) -> Iterator[None]:
        with cancel:
            with self._traffic.gate:
                self.waiters[way] += 1
            try:
                with cancel.holding(self._turns[way]):
                    yield
            finally:
                with self._traffic.gate:
                    self.waiters[way] -= 1

    def _contested(self, way: str) -> bool:
        return self._traffic.active[self.node.name, way] > 0

    def _pause(self, cancel: Cancel) -> None:
        cancel.check()
        self._traffic.gate.wait(_POLL if +self._traffic.active else TICK)

    def _step(
        self, key: str, feeds: Sequence[Ref], fetches: Sequence[Ref], targets: Sequence[str], blocks: bool = False
    ) -> Step:
        return self.session.once((self._scope, key), lambda: Step(self.session, feeds, fetches, targets, blocks))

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
            self._step("put", self._feeds, [], [self._put]).run(element)

    def _take_now(self) -> Element:
        if "dequeue" in self.node.ids and len(self._types) == 1:  # the named call would drop the other components
            return self._named("dequeue", None)
        return self._step("take", [], self._taken, []).run()

    @property
    def _taken(self) -> list[Ref]:
        return [Ref(self._take, at) for at in range(len(self._types))]

    def _remote_move(self, way: str) -> Move:
        from tfsh._runtime.queues.move import Move

        if way == "dequeue":
            return Move(self.session, self.node, self._add)
        values = self.session.model.graph.inputs(self._put)[1:] if "enqueue" in self.node.ids else self._feeds
        return Move(self.session, self.node, self._add, self._feeds, values[: len(self._types)])

    def _contest(self, way: str, element: Element, cancel: Cancel) -> Element:
        if self.session.link:
            return self.session.once((self._scope, "move", way), lambda: self._remote_move(way)).run(element, cancel)
        scope = f"{self._scope}{way}/"
        feeds, fetches = ([], self._taken) if way == "dequeue" else (self._feeds, [])
        self.session.once(scope, lambda: self.session.extend(self._receipt_nodes(scope, way)))
        ticket = Tensor(dtypes.INT64, np.array(next(self._tickets), np.int64))
        step = self._step(way, [Ref(f"{scope}ticket"), *feeds], fetches, [f"{scope}receipt/set"], blocks=True)
        step.grace = 3600  # it has no kernel that could refuse to stop, and the receipt is true only once it has ended
        try:
            return step.run([ticket, *element], cancel)
        except (TimedOut, Interrupted) as reason:
            reads = [Ref(f"{scope}receipt/get"), *(Ref(f"{scope}copy{at}/get") for at in range(len(fetches)))]
            try:
                receipt, *taken = self._step(f"{way} receipt", [], reads, []).run()
            except StatusError:  # no step has ever gone through
                raise reason from None
            if receipt.array != ticket.array:
                raise
            return taken

    def _receipt_nodes(self, scope: str, way: str) -> list[protos.NodeDef]:
        nodes = [make_placeholder(f"{scope}ticket", dtypes.INT64)]

        def record(name: str, value: Ref, dtype: dtypes.DType, after: list[str]) -> str:
            shared = f"{name}_{self.session.worker.pid}_{self.session.number}"
            nodes.append(make_node(name, "VarHandleOp", dtype=dtype, shape=shape_proto(None), shared_name=shared))
            nodes.append(make_node(f"{name}/set", "AssignVariableOp", [name, value, *after], dtype=dtype))
            nodes.append(make_node(f"{name}/get", "ReadVariableOp", [name], dtype=dtype))
            return f"^{name}/set"

        after = [f"^{self._put}"]
        if way == "dequeue":
            after = [record(f"{scope}copy{at}", ref, self._types[at], []) for at, ref in enumerate(self._taken)]
        record(f"{scope}receipt", Ref(f"{scope}ticket"), dtypes.INT64, after)
        return nodes


def is_shared(session: Session, node: QueueNode) -> bool:
    """Whether it outlives the session, and other clients can reach it."""
    return bool(session.link and node.shared_name and not session.config.isolate_session_state)


def open_queue(session: Session, node: QueueNode) -> Queue:
    if is_shared(session, node):
        from tfsh._runtime.queues.shared import SharedQueue

        return session.once((Queue, node.name), lambda: SharedQueue(session, node))
    return session.once((Queue, node.name), lambda: Queue(session, node))


def known_queues(session: Session, word: str | None = None) -> list[QueueNode]:
    """The model's queues, and on a server those that `queue new --shared` made. With `word`, only as far as needed."""
    graph = session.model.graph
    nodes = session.once((queue_nodes, graph), lambda: queue_nodes(graph))
    taken = {name for node in nodes for name in (node.name, *map(str, node.ids.values()))}
    if not session.link or word in taken:
        return nodes
    from tfsh._runtime.queues.directory import directory

    listing = directory(session)
    others = {number: each for number, each in listing.definitions().items() if str(number) not in taken}
    wanted = [number for number in others if str(number) == word] or others
    return [*nodes, *(listing.attach(number, others[number]) for number in wanted)]


def queue_named(session: Session, word: str, way: str | None = None) -> Queue:
    return open_queue(session, find_queue(known_queues(session, word), word, way, remote=bool(session.link)))
