"""The entries of a session's lookup tables."""

from __future__ import annotations

import numpy as np

from tfsh._graph import dtypes
from tfsh._graph.attrs import attr
from tfsh._graph.builder import Builder
from tfsh._graph.graph import Ref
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


def _exporter(session: Session, name: str) -> Step:
    """A step that fetches the keys, the values, and for a dense table the keys that mark its unused buckets."""
    graph = session.model.graph
    table = graph.nodes[name]
    keys, values = (dtypes.from_enum(attr(table, key).type) for key in ("key_dtype", "value_dtype"))
    build = Builder(session.scope())
    op = "LookupTableExportV2" if table.op.endswith("V2") else "LookupTableExport"
    export = build.node(op, name, Tkeys=keys, Tvalues=values)
    session.extend(build.new)
    markers = [ref for ref in graph.inputs(name) if ref.output >= 0]
    return Step(session, [], [export, Ref(export.node, 1), *dict.fromkeys(markers)])
