"""Edit an instrumented graph so that the consumers of chosen tensors can be given other values.

Feeding a tensor would not do: TensorFlow then no longer computes it, and each set of feeds is optimised anew.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfsh._graph import dtypes
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.dtypes import DType
from tfsh._graph.graph import CONTROL, Graph, TensorRef
from tfsh._graph.rewrite.flat import HELPER_MARKER, copy_with_inputs


class SubstitutionFeeds(NamedTuple):
    """The placeholders for one tensor: whether to substitute it, and the value to use if so."""

    is_used: TensorRef
    value: TensorRef


class SubstitutionGraph:
    """A copy of `graph` in which each of `tensors` passes through a select. `edited` lists the changed nodes."""

    def __init__(self, graph: Graph, tensors: Mapping[TensorRef, DType]) -> None:
        builder = GraphBuilder(f"substitute{HELPER_MARKER}", graph.nodes)
        self.feeds: dict[TensorRef, SubstitutionFeeds] = {}
        selected = {}
        for ref, dtype in tensors.items():
            self.feeds[ref] = feeds = SubstitutionFeeds(
                builder.placeholder(dtypes.BOOL, ()), builder.placeholder(dtype)
            )
            selected[ref] = builder.node("SelectV2", feeds.is_used, feeds.value, ref, T=dtype)
        for name, node in graph.nodes.items():
            inputs = graph.inputs(name)
            if not selected.keys().isdisjoint(inputs):
                # Nothing reads the summaries here, so no node need wait for one.
                kept = [ref for ref in inputs if ref.output != CONTROL or f"{HELPER_MARKER}summary" not in ref.node]
                builder.add(copy_with_inputs(node, [selected.get(ref, ref) for ref in kept]))
        self.graph = Graph(builder.nodes, graph.functions)
        self.edited = [node.name for node in builder.new_nodes]
