"""An enqueue or dequeue that can be cancelled, and then knows whether it happened.

A step that is cancelled as an element arrives loses its results. On a server, a step that spans tasks can also fail
with an element in transit. So the step that may be cancelled has no feeds or fetches. It moves the element between the
queue and private variables beside it, and writes a receipt. Other steps fill and read those.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

import numpy as np

from tfsh._cancel import Cancel
from tfsh._errors import Interrupted, TimedOut
from tfsh._graph import dtypes, protos
from tfsh._graph.builder import Builder
from tfsh._graph.graph import Ref
from tfsh._library.remote.reach import Unreachable
from tfsh._model.queues import QueueNode
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step
from tfsh._values.tensor import Tensor

_PATIENCE = 30.0  # seconds for a step that cannot block, on a task that may have frozen


class Move:
    """One at a time. An enqueue has `values`, one for each component, which follow from `feeds`."""

    def __init__(
        self,
        session: Session,
        queue: QueueNode,
        add: Callable[[Sequence[protos.NodeDef]], None],
        feeds: Sequence[Ref] = (),
        values: Sequence[Ref] = (),
    ) -> None:
        build, version = Builder(session.scope()), "V2" if queue.op.endswith("V2") else ""
        types = [spec.dtype or dtypes.FLOAT32 for spec in queue.components]
        frees: list[str] = []

        def variable(dtype: dtypes.DType) -> Ref:
            handle = build.variable(dtype, f"tfsh_{os.urandom(12).hex()}")  # a server's clients share one name space
            frees.append(build.node("DestroyResourceOp", handle, ignore_lookup_error=True).node)
            return handle

        slots = [(variable(dtype), dtype) for dtype in types]
        reads = [build.read(slot, dtype) for slot, dtype in slots]

        def fill(sources: Sequence[Ref]) -> list[str]:
            return [build.assign(slot, each, dtype).node for (slot, dtype), each in zip(slots, sources, strict=True)]

        if values:
            staged = fill(values)
            moved = [build.node(f"QueueEnqueue{version}", queue.name, *reads, Tcomponents=types).node]
        else:
            taken = build.node(f"QueueDequeue{version}", queue.name, component_types=types).node
            staged, moved = [], fill([Ref(taken, at) for at in range(len(types))])
        whole = dtypes.INT64
        ticket, pending, receipt = build.placeholder(whole), variable(whole), variable(whole)
        staged.append(build.assign(pending, ticket, whole).node)
        signed = build.assign(receipt, build.read(pending, whole), whole, after=moved)
        ever, latest = build.node("VarIsInitializedOp", receipt), build.read(receipt, whole)
        add(build.new)
        self._ticket = 0
        self._stage = Step(session, [ticket, *feeds], [], staged)
        self._move = Step(session, [], [], [signed.node], blocks=True)
        self._move.grace = _PATIENCE  # the receipt is true only once the step has ended
        self._ever = Step(session, [], [ever])
        self._receipt = Step(session, [], [latest])
        self._taken = None if values else Step(session, [], reads)
        if session.link:
            free = Step(session, [], [], frees)
            session.before_closing.append(lambda: free.run((), Cancel(2)))

    def run(self, element: Sequence[Tensor], cancel: Cancel) -> list[Tensor]:
        """If it raises the reason of `cancel`, nothing has moved."""
        self._ticket += 1
        self._stage.run([Tensor(dtypes.INT64, np.array(self._ticket, np.int64)), *element], Cancel(_PATIENCE))
        try:
            self._move.run((), cancel)
        except (TimedOut, Interrupted):
            if not (_read(self._ever)[0].array and _read(self._receipt)[0].array == self._ticket):
                raise
        return _read(self._taken) if self._taken else []


def _read(step: Step) -> list[Tensor]:
    try:
        return step.run((), Cancel(_PATIENCE))
    except TimedOut:
        raise Unreachable(
            "the queue's task stopped answering while an element was being moved", "`cluster status` shows which it is"
        ) from None
