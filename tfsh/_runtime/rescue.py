"""Replace a session that a failed partial run has ruined, carrying over all that can be.

Ordinary runs are refused from then on, but a partial run with no feeds can still read.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfsh._cancel import Cancel
from tfsh._errors import StatusError, counted, listed
from tfsh._graph.graph import Ref
from tfsh._library import native
from tfsh._model.queues import queue_nodes
from tfsh._model.state import variables
from tfsh._runtime.queues.find import open_queue
from tfsh._runtime.session import start as startup
from tfsh._runtime.session.session import Session, pairs
from tfsh._runtime.session.variables import session_variables
from tfsh._values.tensor import Tensor


def rescue(session: Session) -> list[str]:
    """Returns what was lost."""

    def fetch(refs: Sequence[Ref]) -> list[Tensor]:
        handle = session.call(native.sessions.partial_setup, session.number, [], pairs(refs), [])
        return session.worker.fetch(native.sessions.partial_step, session.number, handle, [], pairs(refs), tensors=())[
            1
        ]

    graph, store = session.model.graph, session_variables(session)
    lost = []
    try:
        values = store.read(store.initialised(fetch), fetch)
    except StatusError:
        values = {}
        lost.append("the values of all variables")
    closed = []
    for queue in (open_queue(session, node) for node in queue_nodes(graph)):
        size, is_closed = (int(each.array) for each in fetch(queue.state_refs))
        lost += [f"{counted(size, 'element')} of queue {queue.node.label}"] if size else []
        closed += [queue] if is_closed else []
    with session.traffic.gate:
        session.call(native.sessions.renew, session.number)
    startup.start(session, Cancel(), restored=False)
    store.write(values)
    for queue in closed:
        queue.close()
    if opaque := [name for name in variables(session.model) if name not in store.all]:
        lost.append(f"changes to the variant variables {listed(opaque)}")
    for pattern, what in (
        ("Table", "what was put into tables since loading"),
        ("Iterator", "the position of iterators"),
    ):
        sources = [name for name, op in graph.ops.items() if pattern in op and not graph.nodes[name].input[:1]]
        sources += [name for name, op in graph.ops.items() if pattern == "Table" and op.startswith("MutableDenseHash")]
        lost += [f"{what} ({listed(sources, 20)})"] if sources else []
    return lost
