"""The entries of a session's lookup tables."""

from __future__ import annotations

import numpy as np

from tfsh._graph.builder import Builder
from tfsh._graph.graph import Ref
from tfsh._model.state import table_op, table_types
from tfsh._runtime.client import Client
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step
from tfsh._values.tensor import Tensor


def read_table(client: Client, name: str) -> tuple[Tensor, Tensor]:
    """The keys and the values of the table at a top-level node, sorted by key."""
    session = client.session()
    step = session.once((read_table, name), lambda: _exporter(session, name))
    keys, values, *markers = step.run([], client.cancel)
    rows = keys.array.reshape(len(keys.array), int(np.prod(keys.array.shape[1:])))
    used = np.ones(len(rows), bool)
    for marker in markers:
        used &= (rows != marker.array.reshape(-1)).any(axis=1)
    order = sorted(np.flatnonzero(used).tolist(), key=rows.tolist().__getitem__)
    return Tensor(keys.dtype, keys.array[order]), Tensor(values.dtype, values.array[order])


def export_refs(session: Session, name: str) -> list[Ref]:
    """Add the node that gives a table's keys and values, as a saver stores them."""
    table, builder = session.model.graph.nodes[name], Builder(session.scope())
    key_type, value_type = table_types(table)
    keys = builder.node(table_op("LookupTableExport", table), name, Tkeys=key_type, Tvalues=value_type)
    session.extend(builder.new)
    return [keys, Ref(keys.node, 1)]


def _exporter(session: Session, name: str) -> Step:
    """A step that fetches the keys, the values, and for a dense table the keys that mark its unused buckets."""
    markers = [ref for ref in session.model.graph.inputs(name) if ref.output >= 0]
    return Step(session, [], [*export_refs(session, name), *dict.fromkeys(markers)])
