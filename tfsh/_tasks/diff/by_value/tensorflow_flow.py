"""Describe an instrumented TensorFlow run as a `RunDataFlow`. A loop or a conditional counts as one op."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import cast

from tfsh._graph import flow
from tfsh._graph.graph import TensorRef
from tfsh._runtime.instrument.graph import InstrumentedGraph, owner
from tfsh._runtime.instrument.run import InstrumentedRun
from tfsh._tasks.diff.by_value.flow import FlowTensor, NamedWeight, RunDataFlow, is_numeric, rounding_noise
from tfsh._tasks.runners.tensorflow_inspection import TensorFlowInspectedRun
from tfsh._values.tensor import Tensor

_SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})  # they ignore the values
_COPYING_OPS = frozenset({"Identity", "IdentityN", "StopGradient", "EnsureShape", *flow.SWITCHES})


def _nodes_in_order(graph: InstrumentedGraph) -> list[str]:
    """Return the names of the nodes in a topological order, with each loop's Enter nodes before its Exit nodes."""
    return sorted(graph.order, key=graph.analysis.positions.__getitem__)


def _computed_from_feeds(run: InstrumentedRun) -> list[TensorRef]:
    """Return the numeric tensors that depend on the values of the feeds, and are not mere copies."""
    graph = run.graph
    dependent = set(run.feeds.values())
    computed: list[TensorRef] = []
    for name in _nodes_in_order(graph):
        op = graph.flat.nodes[name].op
        if op in _SHAPE_OPS or dependent.isdisjoint(graph.inputs[name]):
            continue
        dependent.update(graph.outputs[name])
        if op not in _COPYING_OPS:
            computed += [ref for ref in graph.outputs[name] if is_numeric(graph.types.get(ref))]
    return computed


class TensorFlowDataFlow(RunDataFlow):
    """The tensors outside loops and branches that depend on the feeds."""

    can_recompute = True

    def __init__(self, inspected: TensorFlowInspectedRun) -> None:
        inner = inspected.inner_tensors(prefetch=_computed_from_feeds)
        self._run = run = inner.instrumented
        self._graph = run.graph
        self._sizes = inner.sizes
        self.tensors = []
        self._refs: list[TensorRef] = []
        # For every tensor that depends on the feeds: its own position, or else those of the nearest that have one.
        self._origins: dict[TensorRef, set[int]] = {}
        self._loop_exits: dict[TensorRef, TensorRef] = {}  # for each tensor that is the first to be made from one
        for ref in run.feeds.values():
            if ref in self._graph.types:
                self._add(ref, set(), is_listed=True)
        self._follow_feeds()
        self.ports = {}
        for name, ref in {**run.feeds, **run.fetches}.items():
            if (position := self.position(ref)) is not None:
                self.ports[name] = position
        fetched = inner.fetch(self._refs)
        self.values = [fetched[ref] for ref in self._refs]

    def position(self, ref: TensorRef) -> int | None:
        """Return the position of a tensor of the run's graph, or of the tensor that it is a copy of."""
        graph = self._graph
        while ref in self._origins and ref not in self._refs and graph.flat.nodes[ref.node].op in _COPYING_OPS:
            ref = self._copied_input(ref)
        return self._refs.index(ref) if ref in self._refs else None

    def _copied_input(self, ref: TensorRef) -> TensorRef:
        is_list = self._graph.flat.nodes[ref.node].op == "IdentityN"
        return self._graph.inputs[ref.node][ref.output if is_list else 0]

    def _follow_feeds(self) -> None:
        graph = self._graph
        loop_origins: dict[str, set[int]] = {}  # for each outermost loop, the positions of all that enters it
        for name in _nodes_in_order(graph):
            op = graph.flat.nodes[name].op
            origins: set[int] = set()
            for ref in graph.inputs[name]:
                loops = graph.loops(ref)
                origins |= loop_origins.get(loops[0], set()) if loops else self._origins.get(ref, set())
            place = graph.analysis.place(name)
            if place.loops:
                loop_origins.setdefault(place.loops[0], set()).update(origins)
            elif origins and op not in _SHAPE_OPS:
                self._add_outputs(name, origins, is_listed=not place.branches and op not in _COPYING_OPS)

    def _add_outputs(self, name: str, origins: set[int], *, is_listed: bool) -> None:
        op = self._graph.flat.nodes[name].op
        outputs = [ref for ref in self._graph.outputs[name] if owner(ref) == ref.node and ref not in self._origins]
        exits = [
            self._loop_exits[ref]
            for ref in self._graph.inputs[name]
            if ref in self._loop_exits and ref not in self._refs
        ]
        for ref in outputs[:1] if op in flow.MERGES else outputs:
            if exits or op in flow.EXITS:
                self._loop_exits[ref] = exits[0] if exits else ref
            own_origins = self._origins.get(self._copied_input(ref), set()) if op == "IdentityN" else origins
            self._add(ref, own_origins, is_listed=is_listed and bool(self._sizes.get(ref)))

    def _add(self, ref: TensorRef, origins: set[int], *, is_listed: bool) -> None:
        dtype = self._graph.types.get(ref)
        if not (is_listed and is_numeric(dtype)):
            self._origins[ref] = origins
            return
        self._origins[ref] = {len(self.tensors)}
        self._refs.append(ref)
        names = self._run.identify(ref)
        self.tensors.append(FlowTensor(names["name"], names["op"], sorted(origins), rounding_noise(dtype)))

    def identify(self, position: int) -> dict[str, str]:
        return cast("dict[str, str]", self._run.identify(self._refs[position]))

    def identify_loop(self, positions: Collection[int]) -> dict[str, str] | None:
        exits = [self._loop_exits[self._refs[each]] for each in positions if self._refs[each] in self._loop_exits]
        return cast("dict[str, str]", self._run.identify(exits[0])) if exits else None

    def recompute(self, substitutes: Mapping[int, Tensor]) -> list[Tensor]:
        return self._run.recompute(self._refs, {self._refs[position]: value for position, value in substitutes.items()})

    def weights(self, positions: Collection[int]) -> list[NamedWeight]:
        graph = self._graph
        operands = {}
        for position in positions:
            for ref in graph.inputs[self._refs[position].node]:
                dtype = graph.types.get(ref)
                if ref not in self._origins and dtype and dtype.kind == "float" and not graph.loops(ref):
                    operands[ref] = position
        values = self._run.fetch(list(operands))
        return [NamedWeight(position, self._weight_name(ref), values[ref]) for ref, position in operands.items()]

    def _weight_name(self, ref: TensorRef) -> str:
        """Return the name of the variable or constant that a tensor is read from, or else the tensor's own."""
        graph = self._graph
        while graph.flat.nodes[owner(ref)].op in ("Identity", "ReadVariableOp", "Cast", "Reshape", "Squeeze"):
            ref = graph.inputs[ref.node][0]
        return self._run.names.short_name(owner(ref))
