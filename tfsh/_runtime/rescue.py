"""Replace a session that a failed partial run has ruined, carrying over all that can be.

Ordinary runs are refused from then on, but a partial run with no feeds can still read.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfsh._cancel import Cancel
from tfsh._errors import StatusError, counted, listed
from tfsh._graph.graph import Graph, Ref
from tfsh._library import native
from tfsh._model.queues import queue_nodes
from tfsh._model.state import variables
from tfsh._runtime.queues.find import open_queue
from tfsh._runtime.session import start as startup
from tfsh._runtime.session.session import Session, pairs
from tfsh._runtime.session.variables import session_variables
from tfsh._values.tensor import Tensor


def rescue(session: Session) -> tuple[bool, list[str]]:
    """Returns whether the variables kept their values, and what was lost."""

    def fetch(refs: Sequence[Ref]) -> list[Tensor]:
        number, wanted = session.number, pairs(refs)
        handle = session.call(native.sessions.partial_setup, number, [], wanted, [])
        return session.worker.fetch(native.sessions.partial_step, number, handle, [], wanted, tensors=())[1]

    graph, store = session.model.graph, session_variables(session)
    try:
        values = store.read(store.initialised(fetch), fetch)
    except StatusError:
        values = None
    lost = ["the values of all variables"] if values is None else []
    closed = []
    for queue in (open_queue(session, node) for node in queue_nodes(graph)):
        size, is_closed = (int(each.array) for each in fetch(queue.state_refs))
        lost += [f"{counted(size, 'element')} of queue {queue.node.label}"] if size else []
        closed += [queue] if is_closed else []
    with session.traffic.gate:
        session.call(native.sessions.renew, session.number)
    startup.start(session, Cancel(), restored=False)
    store.write(values or {})
    for queue in closed:
        queue.close()
    if opaque := [name for name in variables(session.model) if name not in store.all]:
        lost.append(f"changes to the variant variables {listed(opaque)}")
    dense_tables = [name for name, op in graph.ops.items() if op.startswith("MutableDenseHash")]  # these have inputs
    if tables := _sources(graph, "Table") + dense_tables:
        lost.append(f"what was put into tables since loading ({listed(tables, 20)})")
    if iterators := _sources(graph, "Iterator"):
        lost.append(f"the position of iterators ({listed(iterators, 20)})")
    return values is not None, lost


def _sources(graph: Graph, kind: str) -> list[str]:
    """The nodes that make a resource of that kind. Those that use one have it as an input."""
    return [name for name, op in graph.ops.items() if kind in op and not graph.nodes[name].input]
