"""An enqueue or dequeue on a server that can be cancelled, and then knows whether it happened.

Feeds and fetches pass through the task that the client is connected to, and a step that spans tasks can fail with an
element in transit, or return before the queue's task has finished. So the step that may be cancelled has neither. It
moves the element between the queue and private variables beside it, which other steps fill and read.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

import numpy as np

from tfsh._cancel import Cancel
from tfsh._errors import Interrupted, TimedOut
from tfsh._graph import dtypes, protos
from tfsh._graph.attrs import make_node, make_placeholder, shape_proto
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
        scope, nodes = session.scope(), []
        types = [spec.dtype or dtypes.FLOAT32 for spec in queue.components]
        version = "V2" if queue.op.endswith("V2") else ""

        def variable(name: str, dtype: dtypes.DType, value: Ref, after: Sequence[str] = ()) -> None:
            shared = f"{name}_{os.urandom(12).hex()}"  # a server has one name space for all its clients
            nodes.append(make_node(name, "VarHandleOp", dtype=dtype, shape=shape_proto(None), shared_name=shared))
            nodes.append(make_node(f"{name}/set", "AssignVariableOp", [name, value, *after], dtype=dtype))
            nodes.append(make_node(f"{name}/get", "ReadVariableOp", [name], dtype=dtype))
            nodes.append(make_node(f"{name}/free", "DestroyResourceOp", [name], ignore_lookup_error=True))

        move, ticket, pending, receipt = (scope + name for name in ("move", "ticket", "pending", "receipt"))
        slots = [f"{scope}slot{at}" for at in range(len(types))]
        for at, (slot, dtype) in enumerate(zip(slots, types, strict=True)):
            variable(slot, dtype, values[at] if values else Ref(move, at))
        reads, writes = [Ref(f"{slot}/get") for slot in slots], [f"{slot}/set" for slot in slots]
        if values:
            nodes.append(make_node(move, f"QueueEnqueue{version}", [queue.name, *reads], Tcomponents=types))
        else:
            nodes.append(make_node(move, f"QueueDequeue{version}", [queue.name], component_types=types))
        nodes.append(make_placeholder(ticket, dtypes.INT64))
        variable(pending, dtypes.INT64, Ref(ticket))
        variable(receipt, dtypes.INT64, Ref(f"{pending}/get"), [f"^{name}" for name in ([move] if values else writes)])
        nodes.append(make_node(f"{receipt}/is_set", "VarIsInitializedOp", [receipt]))
        add(nodes)
        self._ticket = 0
        self._stage = Step(session, [Ref(ticket), *feeds], [], [f"{pending}/set", *(writes if values else ())])
        self._move = Step(session, [], [], [f"{receipt}/set"], blocks=True)
        self._move.grace = _PATIENCE  # the receipt is true only once the step has ended
        self._ever = Step(session, [], [Ref(f"{receipt}/is_set")])
        self._receipt = Step(session, [], [Ref(f"{receipt}/get")])
        self._taken = None if values else Step(session, [], reads)
        frees = Step(session, [], [], [node.name for node in nodes if node.op == "DestroyResourceOp"])
        session.before_closing.append(lambda: frees.run((), Cancel(2)))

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
