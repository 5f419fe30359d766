"""The tf.Example features that a model's parsers expect."""

from __future__ import annotations

from tfsh._graph import dtypes
from tfsh._graph.attrs import attr
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import Graph
from tfsh._model.state import string_constant

_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")


def example_features(graph: Graph, names: list[str]) -> dict[str, Spec]:
    """The features that the nodes `names` parse. One of variable length has no shape."""
    found: dict[str, Spec] = {}
    for name in names:
        node = graph.nodes[name]
        if node.op not in _PARSERS:
            continue
        keys = [string_constant(graph, ref) for ref in graph.inputs(name)[2:]] + [[], [], []]
        ragged: list[str] = []
        if node.op == "ParseExampleV2":
            sparse, dense, ragged = keys[:3]
        elif node.op == "ParseExample":
            count, singles = attr(node, "Nsparse").i, [each[0] if each else "" for each in keys]
            sparse, dense = singles[:count], singles[count:]
        else:
            sparse, dense = (
                [key.decode(errors="replace") for key in attr(node, f"{kind}_keys").list.s]
                for kind in ("sparse", "dense")
            )
        for group, types in ((sparse, "sparse_types"), (ragged, "ragged_value_types")):
            found.update(
                (key, Spec(dtypes.from_enum(enum)))
                for key, enum in zip(group, attr(node, types).list.type, strict=False)
            )
        for key, enum, shape in zip(
            dense, attr(node, "Tdense").list.type, attr(node, "dense_shapes").list.shape, strict=False
        ):
            found[key] = Spec(dtypes.from_enum(enum), dtypes.shape_of(shape))
    return found
