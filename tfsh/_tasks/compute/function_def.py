"""Build a FunctionDef from the ops on the tape, or from a subgraph of the model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tfsh._errors import InputError, counted, listed
from tfsh._formats.tensor_proto import to_proto
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import make_attr, shape_proto
from tfsh._graph.catalog import writes_variable
from tfsh._graph.dtypes import DType, Shape
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, VARIABLES, TensorRef, parse_ref
from tfsh._graph.rewrite.flat import FlatGraph
from tfsh._model.names import NameResolver
from tfsh._model.resolve.endpoints import resolve
from tfsh._model.resolve.run import declared_feed
from tfsh._runtime.client import Client
from tfsh._runtime.eager.tape import TapeEntry, TapeSnapshot
from tfsh._tasks.compute.grad.autodiff.builder import GradientBuilder, argument_name
from tfsh._tasks.compute.grad.library import GradientLibrary
from tfsh._tasks.compute.grad.on_tape import add_tape_entry
from tfsh._values.tensor import Tensor

VariableReader = Callable[[Sequence[str]], Mapping[str, Tensor]]  # returns the values of the named variables


class BuiltFunction(NamedTuple):
    """A new function, and the variables and tables of the model that it takes as extra arguments."""

    functions: list[protos.FunctionDef]  # the function, then the new ones that it calls
    captures: list[TensorRef]


class _FunctionBuilder:
    """Collects the arguments, captures and body of a new function."""

    def __init__(self, client: Client) -> None:
        self.model = client.loaded.model
        self.builder: GradientBuilder = client.workspace.extension(GradientLibrary).builder(self.model)
        self.arguments: list[TensorRef] = []
        self.captures: dict[TensorRef, TensorRef] = {}  # from a node of the model to the placeholder that stands for it
        self._used_names: set[str] = set()

    def _unique_name(self, label: str, reserved: Collection[str] = ()) -> str:
        stem = argument_name(label.removesuffix(":0"))
        candidates = (f"{stem}_{number}" if number else stem for number in itertools.count())
        name = next(name for name in candidates if name not in self._used_names and name not in reserved)
        self._used_names.add(name)
        return name

    def argument(self, label: str, dtype: DType, reserved: Collection[str] = ()) -> TensorRef:
        """Add an argument that is named after `label`, avoiding the `reserved` node names."""
        placeholder = self.builder.placeholder(dtype, name=self._unique_name(label, reserved))
        self.arguments.append(placeholder)
        return placeholder

    def capture(self, ref: TensorRef, dtype: DType, reserved: Collection[str] = ()) -> TensorRef:
        """Return the placeholder for a variable or table of the model, adding it on first use."""
        if ref not in self.captures:
            self.captures[ref] = self.builder.placeholder(dtype, name=self._unique_name(ref.node, reserved))
        return self.captures[ref]

    def constant(self, tensor: Tensor) -> TensorRef:
        """Add a Const node with the value of `tensor`."""
        return self.builder.tensor(to_proto(tensor))

    def _freeze(self, read_variables: VariableReader) -> None:
        """Replace each captured variable by a constant with its current value."""
        graph = self.builder.graph
        names = [ref.node for ref in self.captures if self.model.graph.ops[ref.node] in VARIABLES]
        values = read_variables(names)
        if unset := [name for name in names if name not in values]:
            raise InputError(f"{listed(unset)} has no value to freeze", "load with --checkpoint PATH or --init")
        for name in names:
            placeholder = self.captures.pop(TensorRef(name))
            self._freeze_variable(name, values[name], placeholder, graph.consumers.get(placeholder.node, ()))

    def _freeze_variable(self, name: str, tensor: Tensor, placeholder: TensorRef, consumers: Iterable[str]) -> None:
        builder = self.builder
        value = self.constant(tensor)
        is_resource = builder.dtype(placeholder) == dtypes.RESOURCE
        users = [builder.nodes[consumer] for consumer in consumers]
        if any(writes_variable(user.op) for user in users):
            raise InputError(f"the function changes {name}, so it cannot be frozen", "leave out --freeze")
        if is_resource and any(user.op != "ReadVariableOp" for user in users):
            value = builder.private_variable(value)  # those ops need a handle
        elif is_resource:
            for user in users:
                builder.node("Identity", *user.input, name=user.name, T=tensor.dtype)
        builder.identity(value, builder.dtype(value), name=placeholder.node)

    def finish(
        self,
        name: str,
        results: Mapping[str, TensorRef],
        control_outputs: Sequence[str],
        read_variables: VariableReader | None,
    ) -> BuiltFunction:
        """Convert the nodes to a FunctionDef. With `read_variables`, captured variables are frozen first."""
        if read_variables is not None:
            self._freeze(read_variables)
        builder = self.builder
        named_results = {self._unique_name(label): ref for label, ref in results.items()}
        function = builder.function(name, [*self.arguments, *self.captures.values()], named_results, control_outputs)
        called = fn.reachable_functions(function.node_def, builder.functions)
        new_callees = [builder.new_functions[callee] for callee in called if callee in builder.new_functions]
        return BuiltFunction([function, *new_callees], list(self.captures))


def from_tape(
    client: Client,
    tape: TapeSnapshot,
    name: str,
    inputs: Mapping[str, Tensor] | None,
    outputs: Mapping[str, Tensor],
    read_variables: VariableReader | None,
) -> BuiltFunction:
    """Build a function from the recorded ops that lead from `inputs` to `outputs`, and those with side effects.

    By default the arguments are the stored values that the recording starts from. Other values become constants.
    """
    function = _FunctionBuilder(client)
    stored = client.workspace.stored
    if tape.captured_from not in (None, function.model):
        raise InputError("the tape calls a function of a model that is no longer loaded", "record it again")
    entries = _needed_entries(tape.entries, (inputs or {}).values(), outputs.values())
    if inputs is None:
        inputs = _default_inputs(tape, entries, stored)
    refs = {id(tensor): function.argument(label, tensor.dtype) for label, tensor in inputs.items()}

    def ref_of(tensor: Tensor) -> TensorRef:
        """Return the argument or node output for a recorded value, or else add a constant for it."""
        if id(tensor) not in refs:
            if tensor.dtype.kind == "opaque":
                label = tape.label(tensor, stored)
                hint = f"add ${label} to --inputs" if label else "store it with `let` before it is used"
                raise InputError(f"the recording uses a {tensor.dtype} handle, which must be an argument", hint)
            refs[id(tensor)] = function.constant(tensor)
        return refs[id(tensor)]

    builder = function.builder
    stateful_nodes: list[str] = []
    for entry in entries:
        arguments = [
            function.capture(entry.captures[at], tensor.dtype) if at in entry.captures else ref_of(tensor)
            for at, tensor in enumerate(entry.inputs)
        ]
        node = builder.nodes[add_tape_entry(builder, function.model, entry, arguments).node]
        if entry.stateful:
            if stateful_nodes:  # a control edge keeps them in the recorded order
                node.input.append(f"^{stateful_nodes[-1]}")
            stateful_nodes.append(node.name)
        node_outputs = builder.expand(node.name) if node.op in builder.functions else builder.outputs(node.name)
        for tensor, ref in zip(entry.outputs, node_outputs, strict=True):
            refs.setdefault(id(tensor), ref)
    results = {label: ref_of(tensor) for label, tensor in outputs.items()}
    return function.finish(name, results, stateful_nodes[-1:], read_variables)


def _needed_entries(
    entries: Sequence[TapeEntry], inputs: Iterable[Tensor], outputs: Iterable[Tensor]
) -> list[TapeEntry]:
    """Select the entries that have side effects or compute `outputs`, and all that those need, back to `inputs`."""
    input_ids = {id(tensor) for tensor in inputs}
    needed_ids = {id(tensor) for tensor in outputs} - input_ids
    needed = []
    for entry in reversed(entries):
        if _has_side_effects(entry) or any(id(tensor) in needed_ids for tensor in entry.outputs):
            needed_ids.update({id(tensor) for tensor in entry.inputs} - input_ids)
            needed.append(entry)
    return needed[::-1]


def _has_side_effects(entry: TapeEntry) -> bool:
    if not entry.stateful or entry.node.op == "ReadVariableOp":
        return False
    return not entry.outputs or any(tensor.dtype == dtypes.RESOURCE for tensor in entry.inputs)


def _default_inputs(
    tape: TapeSnapshot, entries: Sequence[TapeEntry], stored: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Find the stored values that `entries` use and do not compute."""
    computed_ids = {id(tensor) for entry in entries for tensor in entry.outputs}
    inputs = {}
    for entry in entries:
        for tensor in entry.inputs:
            if id(tensor) not in computed_ids and (label := tape.label(tensor, stored)):
                inputs[label] = tensor
    return inputs


def from_graph(
    client: Client,
    names: NameResolver,
    name: str,
    inputs: Sequence[str] | None,
    outputs: Sequence[str],
    read_variables: VariableReader | None,
) -> BuiltFunction:
    """Build a function from the nodes of the model between `inputs` and `outputs`.

    By default the arguments are the placeholders that `outputs` need. Variables and tables are captured.
    """
    endpoints = resolve(names, outputs, inputs or ())
    names = endpoints.names
    function = _FunctionBuilder(client)
    flat = _graph_with_constants(names)
    source = client.workspace.extension(GradientLibrary).builder(names.model, base=flat.nodes)
    endpoints = endpoints.in_flat_graph(flat)
    _check_output_indices(source, [*endpoints.fetches.items(), *endpoints.feeds.items()])

    argument_labels = {ref: label for label, ref in endpoints.feeds.items()}
    needed = flat.needed(endpoints.fetches.values(), argument_labels)
    placeholders = [node for node in needed if flat.ops[node] in PLACEHOLDERS]
    if placeholders:
        argument_labels = _placeholder_arguments(names, placeholders, inputs_given=inputs is not None)
    captured = [node for node in needed if node in function.model.graph.nodes and _is_state(source, node)]
    outside_body = {*placeholders, *captured}
    body = {node: flat.nodes[node] for node in needed if node not in outside_body}

    replacements = {ref: function.argument(label, source.dtype(ref), body) for ref, label in argument_labels.items()}
    for ref in map(TensorRef, captured):
        replacements[ref] = function.capture(ref, source.dtype(ref), body)
    _copy_body(source, body, replacements, function.builder)
    results = {label: replacements.get(ref, ref) for label, ref in endpoints.fetches.items()}
    built = function.finish(name, results, (), read_variables)
    _set_input_shapes(built, [declared_feed(names, label).shape for label in argument_labels.values()])
    return built


def _graph_with_constants(names: NameResolver) -> FlatGraph:
    """Return the flattened graph with the values of its constants, which a large file is first read without."""
    if names.model.functions:
        return names.flat
    return NameResolver(names.model.with_weights, names.signature).flat


def _check_output_indices(source: GradientBuilder, tensors: Iterable[tuple[str, TensorRef]]) -> None:
    for label, ref in tensors:
        count = len(source.output_dtypes(ref.node))
        if not 0 <= ref.output < count:
            raise InputError(f"{label}: the node has {counted(count, 'output')}", code="OUT_OF_RANGE")


def _placeholder_arguments(
    names: NameResolver, placeholders: Sequence[str], *, inputs_given: bool
) -> dict[TensorRef, str]:
    """Label the unfed placeholders as arguments, in the order of the model's inputs. With --inputs, refuse them."""
    refs = [TensorRef(placeholder) for placeholder in placeholders]
    if inputs_given:
        hint = "add them to --inputs, or leave that out to make every placeholder an argument"
        raise InputError(f"the outputs also need {listed(map(names.label, refs))}", hint)
    order = [port.ref for port in names.inputs.values()]
    refs.sort(key=lambda ref: order.index(ref) if ref in order else len(order))
    return {ref: names.label(ref) for ref in refs}


def _copy_body(
    source: GradientBuilder,
    body: Mapping[str, protos.NodeDef],
    replacements: Mapping[TensorRef, TensorRef],
    target: GradientBuilder,
) -> None:
    """Copy nodes into the function, with their inputs replaced, and without control edges from outside it."""
    for name, node in body.items():
        if any(port.arg.is_ref for port in source.catalog.inputs(node)):
            raise InputError(f"{name} is a {node.op}, and a function cannot hold references", code="UNIMPLEMENTED")
        inputs = [ref for ref in map(parse_ref, node.input[:]) if ref.output != CONTROL or ref.node in body]
        attrs = {key: value for key, value in node.attr.items() if key not in ("_class", "_output_shapes")}
        target.node(node.op, *(replacements.get(ref, ref) for ref in inputs), name=name, attrs=attrs)


def _set_input_shapes(built: BuiltFunction, argument_shapes: Sequence[Shape | None]) -> None:
    """Record the shapes of the arguments in the function. Those of its captures are unknown."""
    shapes = [*argument_shapes, *[None] * len(built.captures)]
    built.functions[0].attr["_input_shapes"].CopyFrom(make_attr([shape_proto(shape) for shape in shapes]))


def _is_state(builder: GradientBuilder, name: str) -> bool:
    """Return whether a node is a variable, or creates another resource such as a table."""
    return builder.nodes[name].op in VARIABLES or (
        not builder.inputs(name) and builder.output_dtypes(name) == [dtypes.RESOURCE]
    )
