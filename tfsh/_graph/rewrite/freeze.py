"""Turn variables into constants.

Wherever a variable's handle went, its value goes instead. So each op that took the handle is replaced by one that takes
a value, and each function that it is passed to (a branch, a loop's body) gets a copy that is changed in the same way.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfsh._errors import InputError
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr, make_node
from tfsh._graph.graph import CONTROL, VARIABLES, Graph, Ref, source
from tfsh._graph.rewrite.extract import Nodes, free_name

MAX_DEPTH = 100
_PASSING = frozenset({"Identity", "Enter", "Switch", "Exit", "StopGradient", "Snapshot"})
_BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
_LOOPS = frozenset({"While", "StatelessWhile"})
_ASKS = frozenset({"VarIsInitializedOp", "IsVariableInitialized"})
# What these record of handles is no longer true.
_STALE = ("_read_only_resource_inputs", "_output_shapes", "_input_shapes", "_class")


class _Held(NamedTuple):
    """A tensor that was a variable's handle or reference, and now is its value."""

    variable: str
    dtype: Any
    resource: bool


class _Body(Graph):
    """Nodes whose inputs may be spelled as in a function: 'node:output:0'."""

    def inputs(self, name: str) -> list[Ref]:
        return [_ref(text) for text in self.nodes[name].input[:]]


def _ref(text: str) -> Ref:
    index = text.rpartition(":")[2] if ":" in text else ""
    return Ref(source(text), CONTROL if text[:1] == "^" else int(index) if index.isdecimal() else 0)


def _forget_handles(message: protos.NodeDef | protos.FunctionDef) -> None:
    for name in _STALE:
        if name in message.attr:
            del message.attr[name]


def _refusal(node: protos.NodeDef, held: _Held, why: str) -> InputError:
    return InputError(
        f"cannot freeze variable {held.variable}: node {node.name} ({node.op}) {why}",
        "name --fetches that do not need that node, or export the variables as a checkpoint: export FILE.ckpt",
        code="UNIMPLEMENTED",
    )


def _scalar(name: str, inputs: list[str], dtype: dtypes.DType, **value: Any) -> protos.NodeDef:
    tensor = protos.TensorProto(dtype=dtype.enum, tensor_shape={}, **value)  # type: ignore[arg-type]
    return make_node(name, "Const", inputs, dtype=dtype, value=tensor)


class Freezer:
    """`functions` gains the copies that are made."""

    def __init__(self, functions: dict[str, protos.FunctionDef], lookup: fn.OpLookup) -> None:
        self.functions, self.lookup = functions, lookup
        self._copies: dict[object, tuple[str, dict[int, _Held]]] = {}

    def freeze(self, nodes: Nodes, values: Mapping[str, protos.TensorProto]) -> None:
        """Change `nodes` in place. `values` has each variable among them."""
        held = {}
        for name, value in values.items():
            node = nodes[name]
            held[Ref(name)] = _Held(name, value.dtype, node.op == "VarHandleOp")
            nodes[name] = make_node(name, "Const", node.input, dtype=dtypes.from_enum(value.dtype), value=value)
            nodes[name].device = node.device
        self._rewrite(nodes, held, 0)

    def _rewrite(self, nodes: Nodes, held: dict[Ref, _Held], depth: int) -> None:
        """`held` gains the tensors that variables are passed on as."""
        body = _Body(nodes, self.functions)
        for name in body.needed([Ref(name, CONTROL) for name in nodes]):
            node = nodes[name]
            if node.op in VARIABLES:
                raise _refusal(node, _Held(name, None, True), "is a variable that is made inside a branch or a loop")
            given = {at: held[ref] for at, ref in enumerate(body.inputs(name)) if ref in held}
            if given:
                passed = self._replace(node, given, nodes, depth)
                held.update((Ref(name, at), each) for at, each in passed.items())

    def _replace(self, node: protos.NodeDef, given: dict[int, _Held], nodes: Nodes, depth: int) -> dict[int, _Held]:
        """Make `node` take values at the inputs `given`. Returns the outputs that pass a variable on."""
        op, first = node.op, next(iter(given.values()))
        if op in _ASKS:
            waits = [f"^{source(text)}" for text in node.input]
            node.CopyFrom(_scalar(node.name, waits, dtypes.BOOL, bool_val=[True]))
            return {}
        if not any(each.resource for each in given.values()):
            return self._replace_reference(node, given)
        _forget_handles(node)
        if op in _PASSING:
            node.attr["T"].type = first.dtype
            return dict.fromkeys(range(2 if op == "Switch" else 1), first)
        if op == "IdentityN":
            _retype(node, "T", given)
            return given
        if op in _LOOPS or op in _BRANCHES or fn.called(node, self.functions):
            return self._replace_caller(node, given, depth)
        if op == "DisableCopyOnRead":
            node.CopyFrom(make_node(node.name, "NoOp", [f"^{source(text)}" for text in node.input]))
        else:
            self._replace_read(node, first, nodes, depth)
        return {}

    def _replace_read(self, node: protos.NodeDef, held: _Held, nodes: Nodes, depth: int) -> None:
        name, inputs, dtype = node.name, node.input[:], dtypes.from_enum(held.dtype)
        if node.op == "ReadVariableOp":
            new = make_node(name, "Identity", inputs, T=dtype)
        elif node.op == "VariableShape":
            new = make_node(
                name, "Shape", inputs, {key: node.attr[key] for key in {"out_type"} & {*node.attr}}, T=dtype
            )
        elif node.op == "ResourceGatherNd":
            new = make_node(name, "GatherNd", inputs, Tparams=dtype, Tindices=node.attr["Tindices"])
        elif node.op == "ResourceGather" and len(inputs) > 1:
            batch, axis = attr(node, "batch_dims").i, free_name(f"{name}/axis", nodes)
            # It waits for the indices, so as to be in the same TF1 loop or branch.
            waits = [] if depth else [f"^{source(inputs[1])}"]
            nodes[axis] = _scalar(axis, waits, dtypes.INT32, int_val=[batch])
            inputs.insert(2, f"{axis}:output:0" if depth else axis)
            types = {"Tparams": dtype, "Tindices": node.attr["Tindices"], "Taxis": dtypes.INT32}
            new = make_node(name, "GatherV2", inputs, types, batch_dims=batch)
        else:
            writes = any(word in node.op for word in ("Assign", "Apply", "Scatter", "CountUpTo", "Rng", "Stateful"))
            raise _refusal(node, held, "changes it" if writes else "needs it as a variable")
        new.device = node.device
        node.CopyFrom(new)

    def _replace_reference(self, node: protos.NodeDef, given: dict[int, _Held]) -> dict[int, _Held]:
        """Most ops take a TF1 variable as they take any tensor."""
        first = next(iter(given.values()))
        if node.op in ("RefIdentity", "RefEnter", "RefSwitch", "RefExit"):
            node.op = node.op.removeprefix("Ref")
            return dict.fromkeys(range(2 if node.op == "Switch" else 1), first)
        definition = self.lookup(node.op)
        if definition is not None and any(arg.is_ref for arg in definition.input_arg):
            attrs = fn.with_defaults(definition, dict(node.attr))
            wants = [arg.is_ref for arg in definition.input_arg for _ in fn.arg_dtypes(arg, attrs)]
            for at in (at for at in given if wants[at : at + 1] == [True]):
                raise _refusal(node, given[at], "needs it as a variable" if node.op[:3] == "Ref" else "changes it")
        return {}

    def _replace_caller(self, node: protos.NodeDef, given: dict[int, _Held], depth: int) -> dict[int, _Held]:
        if depth > MAX_DEPTH:
            raise _refusal(node, next(iter(given.values())), f"passes it more than {MAX_DEPTH} functions deep")
        skipped = node.op in _BRANCHES  # the first input chooses the branch
        arguments = {at - skipped: each for at, each in given.items()}
        if node.op in self.functions:
            node.op, returned = self._copy(node, node.op, arguments, depth)
            return returned
        results = []
        for key in ("f", "then_branch", "else_branch", "branches", "cond", "body"):
            if key in node.attr:
                for function in node.attr[key].list.func if key == "branches" else [node.attr[key].func]:
                    function.name, returned = self._copy(node, function.name, arguments, depth)
                    results += [returned] if key != "cond" else []
        expected = arguments if node.op in _LOOPS else results[0]
        if any(each != expected for each in results):
            raise _refusal(node, next(iter(given.values())), "chooses between variables as it runs")
        _retype(node, "T" if node.op in _LOOPS else "Tin", arguments)
        if node.op in _LOOPS or expected:
            _retype(node, "T" if node.op in _LOOPS else "Tout", expected)
        shapes = attr(node, "output_shapes").list.shape
        for at in (at for at in expected if at < len(shapes)):
            shapes[at].CopyFrom(protos.TensorShapeProto(unknown_rank=True))
        return expected

    def _copy(
        self, caller: protos.NodeDef, name: str, arguments: dict[int, _Held], depth: int
    ) -> tuple[str, dict[int, _Held]]:
        """A function like `name` that takes values for `arguments`, and its outputs that return them."""
        key = (name, *arguments.items())
        if key in self._copies:
            return self._copies[key]
        function = protos.FunctionDef()
        function.CopyFrom(self.functions.get(name, function))
        inputs, outputs = function.signature.input_arg, function.signature.output_arg
        if max(arguments) >= len(inputs) or not all(arg.type and not arg.number_attr for arg in [*inputs, *outputs]):
            why = "is polymorphic" if name in self.functions else "is not defined"
            raise _refusal(caller, next(iter(arguments.values())), f"passes it to {name}, which {why}")
        held = {Ref(inputs[at].name): each for at, each in arguments.items()}
        nodes = {node.name: node for node in function.node_def}
        before = {node.name: node.op for node in function.node_def}
        self._rewrite(nodes, held, depth + 1)
        function.node_def.extend(node for node in nodes.values() if node.name not in before)
        returned = {at: held[ref] for at, arg in enumerate(outputs) if (ref := _ref(function.ret[arg.name])) in held}
        for args, changed in ((inputs, arguments), (outputs, returned)):
            for at, each in changed.items():
                args[at].type = each.dtype
                args[at].ClearField("handle_data")
                args[at].ClearField("experimental_full_type")
        for at in arguments:
            function.arg_attr.pop(at, None)
            function.resource_arg_unique_id.pop(at, None)
        _forget_handles(function)
        _respell(function, {name for name, op in before.items() if op == "ReadVariableOp" or op in _ASKS}, before)
        function.signature.name = free_name(f"{name}_frozen", self.functions)
        self.functions[function.signature.name] = function
        self._copies[key] = function.signature.name, returned
        return self._copies[key]


def _retype(node: protos.NodeDef, name: str, changed: Mapping[int, _Held]) -> None:
    node.ClearField("experimental_type")
    for at, held in changed.items():
        if not 0 <= at < len(node.attr[name].list.type):
            raise _refusal(node, held, f"has more tensors than its attribute {name} lists")
        node.attr[name].list.type[at] = held.dtype


def _respell(function: protos.FunctionDef, reads: set[str], before: Mapping[str, str]) -> None:
    """In a function a tensor goes by the name that its op gives it, and that is 'output' for the new ops."""
    changed = {node.name for node in function.node_def if node.name in reads and node.op != before[node.name]}

    def respelled(text: str) -> str:
        return f"{source(text)}:output:0" if text[:1] != "^" and source(text) in changed else text

    for node in function.node_def:
        node.input[:] = map(respelled, node.input[:])
    for name in function.ret:
        function.ret[name] = respelled(function.ret[name])
