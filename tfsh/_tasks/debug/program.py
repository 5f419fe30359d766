"""Add the gated copy of a run to the session, and map between its tensors and the user's names for them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from tfsh._errors import InputError, listed
from tfsh._graph import flow, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr
from tfsh._graph.catalog import OpCatalog
from tfsh._graph.graph import CONTROL, TensorRef, parse_ref
from tfsh._graph.opaque import is_opaque
from tfsh._library import native
from tfsh._library.failures import ReportedStatus
from tfsh._model.composites import composite_outputs
from tfsh._model.names import inside_compiled_error, inside_module_error
from tfsh._model.resolve.endpoints import RunEndpoints
from tfsh._model.resolve.run import ResolvedRun
from tfsh._runtime.session.plan import RunPlan
from tfsh._runtime.session.step import SessionStep, may_block
from tfsh._tasks.debug.gating import FORWARDING_OPS, GATE_OP, Gate, GatedGraph, GateKind


def inside_loop_error(name: str) -> InputError:
    """Return the error for a feed or fetch of `debug start` that is inside a loop."""
    hint = "pause there with `debug break`, and then use `debug print` or `debug set`"
    return InputError(f"{name} is inside a loop, where `debug start` cannot fetch or feed", hint, code="UNIMPLEMENTED")


def _outside_compiled(endpoints: RunEndpoints, resolved: ResolvedRun) -> RunEndpoints:
    """Return the same run with each jit_compile call and each module kept as one op.

    Its ops would give different results if they ran one by one. A glob's matches in such a call are dropped, and any
    other name in one is an error.
    """
    flat = endpoints.names.flat
    hidden = {ref for ref in endpoints.fetches.values() if flat.compiled_call(ref.node) or flat.module_of(ref.node)}
    fetches = {name: ref for name, ref in endpoints.fetches.items() if ref not in hidden}
    named = {name: ref for name, ref in endpoints.fetches.items() if name not in resolved.glob_matches or not fetches}
    for name, ref in {**named, **endpoints.feeds, **endpoints.targets}.items():
        if call := flat.compiled_call(ref.node):
            raise inside_compiled_error(name, resolved.function_name(call))
        if module := flat.module_of(ref.node):
            raise inside_module_error(name, endpoints.names.short_name(module))
    return endpoints._replace(names=endpoints.names.outside_compiled, fetches=fetches)


def _endpoints_to_debug(plan: RunPlan) -> RunEndpoints:
    """Return a plan's feeds, fetches and targets, with a target for each call that one of them is inside."""
    endpoints = plan.resolved.endpoints
    endpoints = endpoints._replace(fetches={name: endpoints.fetches[name] for name in plan.fetches})
    # A call's side effects happen whichever of its tensors is fetched.
    calls = [endpoints.names.top_level_ref(ref) for ref in endpoints.roots if endpoints.names.is_inner(ref)]
    endpoints = endpoints._replace(targets={**endpoints.targets, **{str(ref): ref for ref in calls}})
    return _outside_compiled(endpoints, plan.resolved)


class DebugProgram:
    """A planned run with a gate after each op, added to the session and ready to start.

    Its Refs are tensors of `flat`, in which every call, branch and loop is inlined unless XLA compiles it.
    """

    def __init__(self, plan: RunPlan, catalog: OpCatalog) -> None:
        self.plan = plan
        self.session = session = plan.session
        self.queue_uses = plan.queue_uses
        endpoints = _endpoints_to_debug(plan)
        self.flat, inlined = endpoints.inline_all(
            {name: spec.dtype for name, spec in plan.feed_specs.items()}, loops=True
        )
        self.names = inlined.names
        for name, ref in [*endpoints.fetches.items(), *endpoints.feeds.items(), *endpoints.targets.items()]:
            if self.names.loops_around(ref.node):
                raise inside_loop_error(name)
        self._scope = session.scope()
        self.gated_graph = graph = GatedGraph(self.flat, inlined.roots, self._scope, catalog, self.full_node)
        self.gates, self.catalog = graph.gates, catalog
        needed = set(graph.needed)
        self.feeds = {ref: name for name, ref in inlined.feeds.items()}
        self.fed = [name for ref, name in self.feeds.items() if ref.node in needed]
        self.fetches = list(inlined.fetches)
        self.composites = composite_outputs(plan.resolved.names)
        fetched = [graph.fetchable(ref) for ref in inlined.fetches.values()]
        targets = [graph.token.node, *(graph.locate(ref).node for ref in inlined.targets.values())]
        session.call(native.gates.register, GATE_OP)
        session.extend(graph.nodes, producer=session.model.graph_def.versions.producer)
        # A gate can end this graph's loops, so only other blocking ops need the guard that aborts a step.
        nodes = [self.flat.nodes[name] for name in graph.needed if self.flat.nodes[name].op != "LoopCond"]
        blocks = may_block(node.op for node in fn.with_bodies(nodes, self.flat.functions))
        self.step = SessionStep(
            session, [graph.locate(inlined.feeds[name]) for name in self.fed], fetched, targets, blocks
        )

    def full_node(self, name: str) -> protos.NodeDef:
        """Return a node, with its full value if it is a large constant."""
        return self.flat.nodes[name] if name in self.flat.inner else self.session.model.with_weights.graph.nodes[name]

    def ref(self, ref: TensorRef) -> TensorRef:
        """Translate a tensor of the model to the flattened graph.

        That takes two steps: from a call's output to the inlined result, and from there to its placeholder if it is
        fed.
        """
        return self.flat.inlined_ref(self.flat.inlined_ref(ref))

    def origin(self, ref: TensorRef) -> TensorRef:
        """Follow `ref` back through ops that only forward it, to a tensor that a gate records, or to its source."""
        flat = self.flat
        while ref not in self.gated_graph.gate_of_tensor:
            node = flat.nodes[ref.node]
            is_loop_variable = node.op in flow.MERGES and ref.output == 0 and self._is_loop_variable(ref.node)
            if not (node.op in FORWARDING_OPS or node.op == "Identity" or is_loop_variable) or self._changes_unrecorded(
                ref
            ):
                break
            ref = flat.inputs(ref.node)[0]
        return ref

    def _is_loop_variable(self, name: str) -> bool:
        """Return whether a Merge node is a loop variable, as opposed to the end of a branch."""
        return self.flat.nodes[self.flat.inputs(name)[0].node].op in flow.ENTERS

    def _changes_unrecorded(self, ref: TensorRef) -> bool:
        """Return whether `ref` is a loop variable with no gate, whose current value may differ from its first."""
        node = self.flat.nodes[ref.node]
        return node.op in flow.MERGES and str(self.catalog.dtype(node)) != "resource"

    def inputs(self, gate: Gate) -> list[TensorRef]:
        """Return the data inputs of the op or call that a gate follows."""
        flat = self.flat
        if gate.node in flat.calls:
            refs = [self.ref(ref) for ref in map(parse_ref, flat.calls[gate.node].input[:])]
        elif gate.node in flat.nodes and gate.op != "loop":
            refs = flat.inputs(gate.node)
        else:
            refs = []
        return [ref for ref in refs if ref.output != CONTROL and ref.node in self._needed]

    @cached_property
    def _needed(self) -> set[str]:
        return set(self.gated_graph.needed)

    def computes(self, name: str) -> bool:
        """Return whether this run needs the node."""
        return name in self._needed

    def label(self, ref: TensorRef) -> str:
        """Return the name that the user would type for a tensor."""
        return self.feeds.get(ref) or self.names.label(self.flat.original_ref(ref), "fetch")

    def short(self, path: str) -> str:
        """Return the short form of a node's path, for display."""
        return self.names.short_name(path)

    def failed_gate(self, error: ReportedStatus) -> int | None:
        """Find the gate after the op that TensorFlow's error message names."""
        for name in error.nodes_under(self._scope):
            if name in self.gated_graph.gate_after:
                return self.gated_graph.gate_after[name]
        return None

    @cached_property
    def base_depth(self) -> int:
        """Return the least depth of calls and loops at which there is an op, not counting the ends of calls."""
        depths = [
            len(gate.stack) for gate in self.gates if gate.kind == GateKind.OP and gate.node not in self.flat.calls
        ]
        return min(depths, default=0)

    def is_opaque(self, name: str) -> bool:
        """Return whether a node runs ops of its own, which have no gates."""
        node = self.flat.nodes.get(name)
        return node is not None and is_opaque(node, self.flat.functions)

    def _describe_op(self, name: str) -> str:
        node = self.flat.nodes[name]
        return "a jit_compile function" if fn.is_compiled(node, self.flat.functions) else node.op

    @cached_property
    def notes(self) -> Sequence[str]:
        """Return notes on how this run differs from a plain one, and on what it cannot show."""
        nodes, needed = self.flat.nodes, self.gated_graph.needed
        notes = []
        opaque = [f"{self.short(name)} ({self._describe_op(name)})" for name in needed if self.is_opaque(name)]
        if opaque:
            notes.append(f"the debugger cannot enter {listed(opaque, 4)}: no step or breakpoint sees what runs inside")
        seeded = [name for name in needed if "seed2" in nodes[name].attr and attr(nodes[name], "seed2").i]
        if seeded := [self.short(name) for name in seeded if name in self.gated_graph.gate_after]:
            notes.append(f"the random numbers of {listed(seeded, 4)} come from a different sequence than in plain runs")
        return notes


def get_program(plan: RunPlan, catalog: OpCatalog) -> DebugProgram:
    """Return the session's DebugProgram for a plan, building it on first use."""
    return plan.session.once((DebugProgram, plan), lambda: DebugProgram(plan, catalog))
