"""Build a repeatable copy of a run that summarises each tensor, and leaves the model's variables unchanged.

Variables that the run may write are replaced by private copies, random ops use a seed that is fed, and ops that only
have a side effect are left out. Tensors that still differ between runs are listed in `nondeterministic`. Tables, queues
and iterators are the session's own, so `_tasks/isolation.py` picks the session in which the copy runs.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfsh._graph import dtypes, flow, protos
from tfsh._graph.attrs import attr
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.catalog import OpCatalog
from tfsh._graph.dtypes import INT64, DType
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, TABLES, VARIABLES, TensorRef
from tfsh._graph.iterations import Iteration
from tfsh._graph.opaque import compiled_together
from tfsh._graph.rewrite.flat import renamed_copy
from tfsh._graph.rewrite.frames import LoopFrames, Loops
from tfsh._graph.rewrite.loop_recorder import LoopValueRecorder, RecordedLoopValues
from tfsh._runtime.instrument import summaries
from tfsh._runtime.instrument.side_effects import STATELESS_RANDOM_OPS, SideEffectAnalysis
from tfsh._runtime.instrument.summaries import SummaryKind
from tfsh._runtime.instrument.variable_copies import VariableCopy, add_variable_copy, read_variable

_PASS_THROUGH_OPS = frozenset({"Identity", *flow.SWITCHES, *flow.LOOP_TRANSFER_OPS})
_FORWARDING_OPS = frozenset({*_PASS_THROUGH_OPS, *flow.EXITS, *flow.MERGES})
_VARIABLE_READ = re.compile(r"(.*)/\.(?:value|wrote)[0-9]*")


class LoopSummaries(NamedTuple):
    """The taps that record the summaries of tensors inside loops."""

    tables: list[
        tuple[list[TensorRef], RecordedLoopValues]
    ]  # for health: the tensors of one loop, and a table with a row for each
    per_iteration: dict[TensorRef, RecordedLoopValues]  # for shape and range: the summary in every iteration
    evidence: dict[
        TensorRef, dict[TensorRef, RecordedLoopValues]
    ]  # for a tensor in a loop that cannot be repeated: itself and its op's inputs
    total: TensorRef  # the bytes that all these were offered

    def fetches(self) -> list[TensorRef]:
        """Return the tensors to fetch to read all of these taps."""
        taps = [*(tap for _, tap in self.tables), *self.per_iteration.values()]
        taps += [tap for shown in self.evidence.values() for tap in shown.values()]
        return [self.total, *(ref for tap in taps for ref in tap)]


class InstrumentedGraph:
    """The nodes of an instrumented copy of a flattened graph, and an index of what they compute.

    Refs name tensors of `flat`, plus a few for the values of variables; `locate` maps them to the session. With
    `alone`, the copy shares no node with the model. `constant` returns a top-level Const node with its value.
    """

    def __init__(
        self,
        analysis: SideEffectAnalysis,
        constant: Callable[[str], protos.NodeDef],
        scope: str,
        kind: SummaryKind,
        *,
        alone: bool,
    ) -> None:
        self.analysis, self.flat, self.order, self.summary_kind = analysis, analysis.flat, analysis.order, kind
        self._constant, self._scope = constant, scope
        self._catalog: OpCatalog = analysis.catalog
        self._shared = set() if alone else {name for name in self.order if self._is_shared(name)}
        # The originals stand in for their copies until those are made, so that their frames are known.
        self._builder = builder = GraphBuilder(scope, {scope + name: self.flat.nodes[name] for name in self.order})
        self._frames = LoopFrames(builder, {scope + name: place for name, place in analysis.nesting.items()})
        self.seed = builder.placeholder(INT64, (2,), name=".seed")
        self.inputs: dict[str, list[TensorRef]] = {}  # data only, with a variable's value in place of its handle
        self.outputs: dict[str, list[TensorRef]] = {}  # with the values of the variables that it writes
        self.types: dict[TensorRef, DType | None] = {}
        self.summaries: dict[TensorRef, TensorRef] = {}  # of tensors outside loops; for sizes in loops, the sum
        self.absent: dict[TensorRef, TensorRef] = {}  # for each of those in a branch, whether that was not taken
        self.unsummarised: set[TensorRef] = set()  # tensors without a summary that may hold their inputs' values
        self.opaque: set[TensorRef] = set()  # those that are lists, and also hold values of other iterations
        self.carried: dict[
            TensorRef, list[TensorRef]
        ] = {}  # in or after a loop: tensors that only pass on others' values
        self.written: dict[str, TensorRef] = {}  # the last value of each variable that the run writes
        self.variable_of: dict[TensorRef, str] = {}  # for every value that is written, or read between writes
        self.variable_copies: dict[str, VariableCopy] = {}
        self.nondeterministic: dict[
            TensorRef, TensorRef
        ] = {}  # tensors that differ from run to run, and how to fetch each safely
        self.seeded_ops = 0  # how many random ops were given a seed
        self._values: dict[str, list[TensorRef]] = {}  # every value of each variable
        self._loop_summaries: dict[Loops, dict[TensorRef, TensorRef]] = {}  # the summaries in each loop
        self._waits: dict[TensorRef, list[TensorRef]] = {}  # what the consumers of each tensor must wait for
        self._flows: set[TensorRef] = set()  # the 'flow' tensors of TensorArrays
        self._unfeedable: set[TensorRef] = set()  # tensors that differ from run to run and cannot be fed
        self._stand_ins: dict[TensorRef, TensorRef] = {}  # replacements for control inputs on nondeterministic nodes
        self._awaiting_shapes: dict[TensorRef, DType] = {}  # tensors whose summaries are added together, at the end
        for name in self.order:
            self._instrument_node(self.flat.nodes[name])
        self.summaries.update(summaries.add_shapes(builder, self._awaiting_shapes, self.locate))
        self.loop_summaries = self._add_loop_taps()
        self.joined_summaries = self._join_summaries()
        self.nodes = builder.new_nodes

    def locate(self, ref: TensorRef) -> TensorRef:
        """Return the tensor of the session that corresponds to `ref`."""
        return ref if ref.node in self._shared else TensorRef(self._scope + ref.node, ref.output)

    def loops(self, ref: TensorRef) -> Loops:
        """Return the frames of the loops around a tensor, outermost first."""
        return self._place(ref).loops

    def order_key(self, ref: TensorRef, iteration: Iteration) -> list[int]:
        """Return a sort key that puts a tensor's value in an iteration after the values that it depends on."""
        positions, loops, key = self.analysis.positions, self.loops(ref), []
        for depth, number in enumerate(iteration, 1):
            key += [positions[loops[:depth]], number]
        return [*key, positions[owner(ref)]]

    def source(self, ref: TensorRef) -> TensorRef:
        """Follow `ref` back through the nodes that only pass it into a call, a branch, a loop or a module."""
        flat = self.flat
        while node := flat.nodes.get(ref.node):
            if flat.only_connects_module(ref.node) and ref.node in self.inputs:
                ref = self.inputs[ref.node][0]
                continue
            is_gate = node.op in flow.SWITCHES and flat.nodes[flat.inputs(ref.node)[1].node].op != "LoopCond"
            if not (node.op in flow.ENTERS or (flat.is_helper(ref.node) and (node.op == "Identity" or is_gate))):
                break
            ref = flat.inputs(ref.node)[0]
        return ref

    def _place(self, ref: TensorRef) -> flow.FlowNesting:
        # A variable's first value is read before the run, wherever its node is.
        return flow.FlowNesting() if ref.node.endswith("/.value") else self.analysis.place(owner(ref))

    def _is_shared(self, name: str) -> bool:
        """Return whether the copy can use the model's own node, as it can for a constant or a table."""
        node = self.flat.nodes[name]
        own = node.op in PLACEHOLDERS or (self.analysis.writes and node.op in VARIABLES)
        # A dense table has inputs, its marker keys, but a copy of the node would be another table, and empty.
        is_computed = bool(node.input) and node.op not in TABLES
        return not (is_computed or own or name in self.flat.inner or name in self.flat.calls)

    def _instrument_node(self, node: protos.NodeDef) -> None:
        """Copy one node, and add the summaries of its outputs and of the variables that it writes."""
        name, op = node.name, node.op
        inputs = self.flat.inputs(name)
        data = [ref for ref in inputs if ref.output != CONTROL]
        outputs = self._record_outputs(node, data)
        self.outputs[name] = list(outputs)
        if op in VARIABLES:
            self.inputs[name] = []
            self._add_variable(node)
            return
        variables = {ref: origin for ref in data if (origin := self._variable(ref))}
        self.inputs[name] = [self._latest_value(variables[ref]) if ref in variables else ref for ref in data]
        changing = {} if op in _FORWARDING_OPS else self._changing_variables(name, variables)
        reads = self._read_first(name, inputs, changing) if op != "ReadVariableOp" else []
        if name not in self._shared:
            op = self._add_copy(node, inputs, reads)
        if op == "ReadVariableOp" and changing:
            self._summarise_outputs(outputs, carried_from=self._values[changing[data[0]]], is_copy=False)
        else:
            is_copy = op in _PASS_THROUGH_OPS or (op == "ReadVariableOp" and bool(variables))
            self._summarise_outputs(outputs, data if self._carries_loop_value(name, op) else None, is_copy=is_copy)
        self._record_writes(node, variables)
        self._record_nondeterminism(node, outputs)

    def _changing_variables(self, user: str, variables: dict[TensorRef, str]) -> dict[TensorRef, str]:
        """Return the variables that must be read where `user` runs: in and after a loop, no one write has the value."""
        return {handle: name for handle, name in variables.items() if self._changes_in_loop(user, name)}

    def _carries_loop_value(self, name: str, op: str) -> bool:
        """Return whether a node only passes a value out of a loop, or on to its next iteration."""
        return op in flow.EXITS or (op in flow.MERGES and self.analysis.is_loop_variable(name))

    def _summarise_outputs(
        self, outputs: list[TensorRef], carried_from: list[TensorRef] | None, *, is_copy: bool
    ) -> None:
        """Summarise a node's outputs. `carried_from` lists the tensors whose values they only pass on, if any."""
        for ref in outputs:
            if carried_from is not None:
                self.carried[ref] = carried_from
            self._summarise(ref, is_copy=is_copy)

    def _record_writes(self, node: protos.NodeDef, variables: dict[TensorRef, str]) -> None:
        """If `node` writes the variables whose handles it takes, read and summarise their new values."""
        if variables and self.analysis.writes and self.analysis.effects.changes_state([node]):
            for handle, variable in variables.items():
                self._after_write(node.name, handle, variable)

    def _record_outputs(self, node: protos.NodeDef, data: list[TensorRef]) -> list[TensorRef]:
        """Record the dtypes of a node's outputs, and return the outputs."""
        outputs = []
        for at, port in enumerate(self._catalog.outputs(node)):
            outputs.append(ref := TensorRef(node.name, at))
            self.types[ref] = port.dtype
            # A TensorArray's 'flow' is a float that stands for the array's contents.
            is_flow = node.op.startswith("TensorArray") and port.arg.name.startswith("flow")
            if is_flow or (self._flows and node.op in _FORWARDING_OPS and not self._flows.isdisjoint(data)):
                self._flows.add(ref)
        return outputs

    def _add_copy(self, node: protos.NodeDef, inputs: list[TensorRef], after: list[TensorRef]) -> str:
        """Add the node's copy, and return its op."""
        builder, name, op = self._builder, node.name, node.op
        located = [self._stand_ins.get(ref) or self.locate(ref) for ref in inputs]
        data = [ref for ref in located if ref.output != CONTROL]
        after = [*(ref for ref in located if ref.output == CONTROL), *after]
        # A tensor is measured before it is used. Otherwise it could be kept until the end, along with all the others.
        if op not in flow.MERGES:
            after += self._pending_summaries(node, inputs)
        if self._is_left_out(name, op):
            builder.group([*data, *after], name=name)
        elif op.startswith("CheckNumerics"):  # it would end the run at the very thing that is looked for
            builder.node("Identity", *data, name=name, after=after, T=attr(node, "T"))
        elif op in STATELESS_RANDOM_OPS:
            self._add_stateless_random(node, data, after)
        else:
            node = self._constant(name) if op == "Const" and name not in self.flat.inner else node
            control_inputs = dict.fromkeys(TensorRef(ref.node, CONTROL) for ref in after)
            builder.add(renamed_copy(node, self._scope + name, [*data, *control_inputs]))
        return builder.nodes[self._scope + name].op

    def _is_left_out(self, name: str, op: str) -> bool:
        """Return whether the copy of a node only waits for its inputs."""
        if op in PLACEHOLDERS:
            return not self.flat.is_helper(name)  # nothing feeds it
        return name in self.analysis.skipped or name in self.analysis.idle_writes or op in ("Assert", "PrintV2")

    def _add_stateless_random(self, node: protos.NodeDef, data: list[TensorRef], after: list[TensorRef]) -> None:
        """Add the stateless equivalent of a random op, with a seed of its own."""
        op, seed_position = STATELESS_RANDOM_OPS[node.op]
        data.insert(seed_position, self._next_seed(self.analysis.loops(node.name)))
        # Keep the type attributes (T, Tout, dtype, output_dtype), and drop the seeds.
        attrs = {"dtype" if key == "Tout" else key: node.attr[key] for key in node.attr if key[0] in "Tdo"}
        self._builder.node(op, *data, name=node.name, after=after, attrs=attrs, Tseed=INT64)

    def _pending_summaries(self, node: protos.NodeDef, inputs: list[TensorRef]) -> list[TensorRef]:
        """Return the summaries that must be computed before a node uses `inputs`. None can be inside a module."""
        apart = [ref for ref in inputs if not compiled_together(node, self.flat.nodes.get(ref.node))]
        return [summary for ref in apart for summary in self._waits.get(ref, ())]

    def _next_seed(self, loops: Loops) -> TensorRef:
        """Add a seed that differs from that of every other op, and of this op in every other iteration."""
        builder, frames = self._builder, self._frames
        self.seeded_ops += 1
        seed = builder.node("AddV2", self.seed, builder.constant(self.seeded_ops, INT64), T=INT64)
        if not loops:
            return seed
        offset = builder.node(
            "Pack", frames.number(0, loops), frames.hash_numbers(frames.iteration(loops), loops), T=INT64, N=2
        )
        return builder.node("AddV2", frames.enter(seed, INT64, loops), offset, T=INT64)

    def _summarise(self, ref: TensorRef, *, is_copy: bool) -> None:
        """Summarise `ref`, unless it is a list or only a copy of a tensor that has a summary."""
        dtype = self.types[ref]
        if ref in self._flows or dtype == dtypes.VARIANT:
            self.opaque.add(ref)
            self.unsummarised.add(ref)
        elif is_copy and not (self.summary_kind == "shape" and self.analysis.has_every_iteration(ref.node)):
            self.unsummarised.add(ref)
        elif self.summary_kind == "size" and dtype and dtype.kind != "opaque" and not any(self._place(ref)):
            self._awaiting_shapes[ref] = dtype
        else:
            self._add_summary(ref, ref)

    def _add_summary(self, ref: TensorRef, before: TensorRef | None) -> TensorRef | None:
        """Add and return the summary of `ref`. Consumers of the tensor or control input `before` wait for it."""
        dtype, place = self.types[ref], self._place(ref)
        if dtype is None:
            return None
        summary = summaries.add_summary(
            self._builder, self.summary_kind, f"{ref.node}/.summary{ref.output}", self.locate(ref), dtype
        )
        if summary is None:
            return None
        if before and (before.output == CONTROL or not place.loops):  # a loop limits how far ahead it runs
            self._waits.setdefault(before, []).append(summary)
        if place.loops:
            self._loop_summaries.setdefault(place.loops, {})[ref] = summary
        elif place.branches:
            self.summaries[ref] = flow.value_or_empty(
                self._builder, summary, summaries.summary_dtype(self.summary_kind)
            )
            self.absent[ref] = TensorRef(self.summaries[ref].node, 1)
        else:
            self.summaries[ref] = summary
        return summary

    def _join_summaries(self) -> summaries.JoinedSummaries | None:
        """Move the summaries that are sure to be computed out of `summaries`, and into one tensor."""
        # A branch may not be taken, a variable may have no value, and the total of a loop is not a vector.
        refs = [ref for ref in self.summaries if ref not in self.absent and owner(ref) not in self.variable_copies]
        refs = [ref for ref in refs if not self.loops(ref)]
        if len(refs) < 2:
            return None
        return summaries.join(self._builder, {ref: self.summaries.pop(ref) for ref in refs}, self.summary_kind)

    def _add_loop_taps(self) -> LoopSummaries | None:
        """Add the taps that record summaries inside loops. Return None if there are no such summaries."""
        if not self._loop_summaries:
            if self.seeded_ops:  # a seed may need a counter
                self._frames.close()
            return None
        taps = LoopValueRecorder(self._frames)
        logs = LoopSummaries([], {}, {}, taps.total)
        for loops, in_loop in self._loop_summaries.items():
            if self.summary_kind == "size":
                self.summaries.update(
                    (ref, summaries.total_size(taps, loops, summary)) for ref, summary in in_loop.items()
                )
            elif self.summary_kind == "health":
                logs.tables.append((list(in_loop), summaries.health_table(taps, loops, list(in_loop.values()))))
                if loops[0] in self.analysis.nondeterministic_loops:
                    logs.evidence.update(self._tap_evidence(taps, loops, in_loop))
            else:
                for ref, summary in in_loop.items():
                    logs.per_iteration[ref] = taps.add(
                        summary, summaries.summary_dtype(self.summary_kind), loops, (None,) * len(loops)
                    )
        taps.close()
        return logs

    def _tap_evidence(
        self, taps: LoopValueRecorder, loops: Loops, health: dict[TensorRef, TensorRef]
    ) -> dict[TensorRef, dict[TensorRef, RecordedLoopValues]]:
        """Record each tensor of a loop that cannot be repeated, and its op's inputs, when it has a NaN or an Inf."""
        evidence = {}
        for ref, summary in health.items():
            if ref in self.carried:
                continue
            shown = {each: dtype for each, dtype in self.with_inputs(ref).items() if self.loops(each) == loops}
            located = [(self.locate(each), dtype) for each, dtype in shown.items()]
            evidence[ref] = dict(zip(shown, summaries.evidence(taps, loops, summary, located), strict=True))
        return evidence

    def with_inputs(self, ref: TensorRef) -> dict[TensorRef, DType]:
        """Return the dtypes of the inputs of the op that computes `ref`, and of `ref`, leaving out opaque tensors."""
        found = {each: self.types.get(each) for each in [*self.inputs[owner(ref)], ref] if each not in self.opaque}
        return {each: dtype for each, dtype in found.items() if dtype and dtype.kind != "opaque"}

    def _record_nondeterminism(self, node: protos.NodeDef, outputs: list[TensorRef]) -> None:
        """Record a node's nondeterministic outputs, so that later runs can be fed the values of the first."""
        name, analysis = node.name, self.analysis
        if analysis.loops(name):
            if analysis.loops(name)[0] in analysis.nondeterministic_loops:
                self._unfeedable.update(ref for ref in self.outputs[name] if ref in self.variable_of)
            return
        sources = [*self.inputs[name], *(each for ref in outputs for each in self.carried.get(ref, ()))]
        if name not in analysis.nondeterministic and self._unfeedable.isdisjoint(sources):
            return
        values = []
        for ref in outputs:
            if ref in self.opaque or (dtype := self.types[ref]) is None or dtype.kind == "opaque":
                self._unfeedable.add(ref)
                continue
            values.append(ref)
            located = self.locate(ref)
            self.nondeterministic[ref] = (
                flow.value_or_empty(self._builder, located, dtype) if analysis.place(name).branches else located
            )
        if values and node.op not in flow.LOOPS:  # once its outputs are fed, no control edge may run it again
            done = self._builder.identity(self.locate(values[0]), self.types[values[0]], name=f"{name}/.done")
            self._stand_ins[TensorRef(name, CONTROL)] = TensorRef(done.node, CONTROL)

    def _variable(self, ref: TensorRef) -> str | None:
        """Return the variable that `ref` is a handle of or a reference to, if any."""
        if not self._values or (self.types.get(ref) != dtypes.RESOURCE and ref.node not in self._values):
            return None
        origin = self.flat.origin(ref).node
        return origin if origin in self._values else None

    def _latest_value(self, variable: str) -> TensorRef:
        """Return the variable's value after the latest write that has been copied so far."""
        return self.written.get(variable, self._values[variable][0])

    def _changes_in_loop(self, user: str, variable: str) -> bool:
        """Return whether a loop may have changed the variable by the time that the node `user` runs."""
        in_loop = self.analysis.loops(user) or self.loops(self._latest_value(variable))
        return bool(in_loop) and variable in self.analysis.written_variables

    def _read(self, name: str, variable: str, handle: TensorRef, after: Sequence[TensorRef] = ()) -> TensorRef:
        node = self.flat.nodes[variable]
        read_variable(self._builder, node, handle, name, after)
        self.types[TensorRef(name)] = dtypes.from_enum(attr(node, "dtype").type)
        return TensorRef(name)

    def _read_first(self, name: str, inputs: list[TensorRef], variables: dict[TensorRef, str]) -> list[TensorRef]:
        """Read the variables that a node uses just before it runs. Return what the node must then wait for."""
        waits = []
        for at, ref in enumerate(inputs):
            if ref in variables:
                after = [self._stand_ins.get(each) or self.locate(each) for each in inputs if each != ref]
                value = self._read(f"{name}/.value{at}", variables[ref], self.locate(ref), after)
                self.inputs[name][at], self.carried[value] = value, self._values[variables[ref]]
                self.variable_of[value] = variables[ref]
                waits.append(self._add_summary(value, None) or self.locate(value))
        return waits

    def _add_variable(self, node: protos.NodeDef) -> None:
        """Summarise a variable's initial value, and copy its node unless that is shared."""
        name, builder = node.name, self._builder
        live = TensorRef(name)
        if name in self.flat.inner:
            live = builder.add(renamed_copy(node, f"{self._scope}{name}/.live", []))
        value = self._read(f"{name}/.value", name, live)
        self.outputs[name], self._values[name] = [value], [value]
        self._add_summary(value, None)
        if name not in self._shared:
            inputs = list(map(self.locate, self.flat.inputs(name)))
            if variable_copy := add_variable_copy(
                builder, node, inputs, live, self.locate(value), private=self.analysis.writes
            ):
                self.variable_copies[name] = variable_copy

    def _after_write(self, writer: str, handle: TensorRef, variable: str) -> None:
        """Read and summarise a variable right after the node `writer` has changed it."""
        done = TensorRef(writer, CONTROL)
        name = f"{writer}/.wrote{len(self.outputs[writer])}"
        self.written[variable] = value = self._read(name, variable, self.locate(handle), [self.locate(done)])
        self.outputs[writer].append(value)
        self._values[variable].append(value)
        self.variable_of[value] = variable
        if not self._add_summary(value, done):
            self._waits.setdefault(done, []).append(self.locate(value))


def owner(ref: TensorRef) -> str:
    """Return the model's node that produces `ref`, which may be an added read of a variable."""
    found = _VARIABLE_READ.fullmatch(ref.node) if "/." in ref.node else None
    return found[1] if found else ref.node
