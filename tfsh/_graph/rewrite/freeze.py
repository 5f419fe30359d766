"""Turn variables into constants.

Wherever a variable's handle went, its value goes instead. So each op that took the handle is replaced by one that takes
a value, and each function that it is passed to (a branch, a loop's body) gets a copy that is changed in the same way.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from tfsh._errors import InputError
from tfsh._graph import dtypes, flow, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr
from tfsh._graph.body import Body
from tfsh._graph.builder import Builder
from tfsh._graph.catalog import writes_variable
from tfsh._graph.dtypes import DType
from tfsh._graph.graph import VARIABLES, Graph, Ref
from tfsh._graph.rewrite.extract import free_name

_MAX_DEPTH = 100
_PASSING = frozenset({"Identity", "Enter", "Switch", "Exit", "StopGradient", "Snapshot"})
_REF_PASSING = frozenset({"RefIdentity", "RefEnter", "RefSwitch", "RefExit"})
_ASKS = frozenset({"VarIsInitializedOp", "IsVariableInitialized"})
_UPDATES = {"AssignAdd": "Add", "AssignSub": "Sub"}
# What these record of handles is no longer true.
_STALE = ("_read_only_resource_inputs", "_output_shapes", "_input_shapes", "_class")

Functions = dict[str, "protos.FunctionDef"]


class _Held(NamedTuple):
    """A tensor that was a variable's handle or reference, and now is its value."""

    variable: str
    dtype: DType
    resource: bool


Given = dict[int, _Held]  # by the position of an input, an argument or an output


def freeze(
    graph: Builder, functions: Functions, values: Mapping[str, protos.TensorProto], kept: Collection[str] = ()
) -> None:
    """Change the graph's nodes in place. Each of its variables is in `values` or `kept`. `functions` gains copies."""
    held = {}
    for name, value in values.items():
        variable = graph.nodes[name]
        held[Ref(name)] = _Held(name, dtypes.from_enum(value.dtype), variable.op == "VarHandleOp")
        graph.tensor(value, name=name, after=variable.input)
        graph.nodes[name].device = variable.device
    _Freezer(functions, drop_writes=False).rewrite(graph, held, 0, kept)


def finish_freezing(graph: Builder, functions: Functions) -> list[str]:
    """Mend the ops that an old freeze left with a constant where they need a variable. Returns their names.

    An update gives the value that it would have stored, and stores nothing.
    """
    freezer, mended = _Freezer(functions, drop_writes=True), []
    constants = {name: name for name, node in graph.nodes.items() if node.op == "Const"}
    origin = Graph(graph.nodes, functions).origin
    for name in flow.in_order(graph.nodes):
        node, given = graph.nodes[name], {}
        for at, (wanted, ref) in enumerate(zip(graph.catalog.inputs(node), graph.inputs(name), strict=False)):
            resource = wanted.dtype == dtypes.RESOURCE
            if not (resource or wanted.arg.is_ref) or origin(ref).node not in constants:
                continue
            dtype = graph.catalog.dtype(graph.nodes[ref.node], ref.output)
            if dtype is not None and dtype != dtypes.RESOURCE:
                given[at] = _Held(constants[origin(ref).node], dtype, resource)
        if given:
            freezer.replace(graph, node, given, 0)
            constants[name] = next(iter(given.values())).variable
            mended.append(name)
    return mended


def _forget_handles(message: protos.NodeDef | protos.FunctionDef) -> None:
    for name in _STALE:
        message.attr.pop(name, None)


def _refusal(node: protos.NodeDef, variable: str, why: str) -> InputError:
    return InputError(
        f"cannot freeze variable {variable}: node {node.name} ({node.op}) {why}",
        "name --fetches that do not need that node, or export the variables as a checkpoint: export FILE.ckpt",
        code="UNIMPLEMENTED",
    )


class _Freezer:
    def __init__(self, functions: Functions, *, drop_writes: bool) -> None:
        self.functions, self.drop_writes = functions, drop_writes
        self._copies: dict[object, tuple[str, Given]] = {}

    def rewrite(self, graph: Builder, held: dict[Ref, _Held], depth: int, kept: Collection[str] = ()) -> None:
        """`held` gains the tensors that variables are passed on as."""
        for name in flow.in_order(graph.nodes):
            node = graph.nodes[name]
            if node.op in VARIABLES and name not in kept:
                raise _refusal(node, name, "is a variable that is made inside a branch or a loop")
            given = {at: held[ref] for at, ref in enumerate(graph.inputs(name)) if ref in held}
            if given:
                passed = self.replace(graph, node, given, depth)
                held.update((Ref(name, at), each) for at, each in passed.items())

    def replace(self, graph: Builder, node: protos.NodeDef, given: Given, depth: int) -> Given:
        """Make `node` take values at the inputs `given`. Returns the outputs that pass a variable on."""
        op, first = node.op, next(iter(given.values()))
        if op in _ASKS:
            graph.constant(True, dtypes.BOOL, name=node.name, after=node.input)
            return {}
        if not any(each.resource for each in given.values()):
            return self._replace_reference(graph, node, given)
        _forget_handles(node)
        node.ClearField("experimental_type")
        if op in _PASSING:
            node.attr["T"].type = first.dtype.enum  # type: ignore[assignment]
            return dict.fromkeys(range(2 if op == "Switch" else 1), first)
        if op == "IdentityN":
            _retype(node, "T", given)
            return given
        if op in flow.WHILES or op in flow.BRANCHES or fn.called(node, self.functions):
            return self._replace_caller(graph, node, given, depth)
        if op == "DisableCopyOnRead":
            graph.group(node.input, name=node.name)
        elif writes_variable(op):
            self._drop_write(graph, node, first)
        else:
            _replace_read(graph, node, first, depth)
        graph.nodes[node.name].device = node.device
        return {}

    def _replace_reference(self, graph: Builder, node: protos.NodeDef, given: Given) -> Given:
        """Most ops take a TF1 variable as they take any tensor."""
        if node.op in _REF_PASSING:
            node.op = node.op.removeprefix("Ref")
            return dict.fromkeys(range(2 if node.op == "Switch" else 1), next(iter(given.values())))
        for at, port in enumerate(graph.catalog.inputs(node)):
            if port.arg.is_ref and at in given:
                if not writes_variable(node.op):
                    raise _refusal(node, given[at].variable, "needs it as a variable")
                self._drop_write(graph, node, given[at])
                break
        return {}

    def _drop_write(self, graph: Builder, node: protos.NodeDef, held: _Held) -> None:
        if not self.drop_writes:
            raise _refusal(node, held.variable, "changes it")
        if node.op in _UPDATES:
            graph.node(_UPDATES[node.op], *node.input, name=node.name, T=held.dtype)
        elif node.op == "Assign":
            graph.node("Identity", *node.input[1:], name=node.name, T=held.dtype)
        elif any(ref.node == node.name for user in graph.nodes for ref in graph.inputs(user)):
            raise _refusal(node, held.variable, "changes it, and its result is used")
        else:
            graph.group(node.input, name=node.name)

    def _replace_caller(self, graph: Builder, node: protos.NodeDef, given: Given, depth: int) -> Given:
        variable = next(iter(given.values())).variable
        if depth > _MAX_DEPTH:
            raise _refusal(node, variable, f"passes it more than {_MAX_DEPTH} functions deep")
        skipped = node.op in flow.BRANCHES  # the first input chooses the branch
        arguments = {at - skipped: each for at, each in given.items()}
        if node.op in self.functions:
            node.op, returned = self._copy(graph, node, node.op, arguments, depth)
            return returned
        results = []
        for key, function in flow.parts(node).items():
            function.name, returned = self._copy(graph, node, function.name, arguments, depth)
            results += [returned] if key != "cond" else []
        expected = arguments if node.op in flow.WHILES else results[0]
        if any(each != expected for each in results):
            raise _refusal(node, variable, "chooses between variables as it runs")
        _retype(node, "T" if node.op in flow.WHILES else "Tin", arguments)
        if node.op in flow.WHILES or expected:
            _retype(node, "T" if node.op in flow.WHILES else "Tout", expected)
        shapes = attr(node, "output_shapes").list.shape
        for at in (at for at in expected if at < len(shapes)):
            shapes[at].CopyFrom(protos.TensorShapeProto(unknown_rank=True))
        return expected

    def _copy(
        self, graph: Builder, caller: protos.NodeDef, name: str, arguments: Given, depth: int
    ) -> tuple[str, Given]:
        """A function like `name` that takes values for `arguments`, and its outputs that return them."""
        key = (name, *arguments.items())
        if key in self._copies:
            return self._copies[key]
        variable = next(iter(arguments.values())).variable
        if name not in self.functions or max(arguments) >= len(self.functions[name].signature.input_arg):
            raise _refusal(caller, variable, f"passes it to {name}, which is not defined with such an argument")
        try:
            body = Body(graph.catalog, self.functions[name])
        except InputError as error:
            raise _refusal(caller, variable, f"passes it on, and {error.message}") from None
        held = {body.arguments[at]: each for at, each in arguments.items()}
        self.rewrite(body, held, depth + 1)
        returned = {at: held[ref] for at, ref in enumerate(body.results.values()) if ref in held}
        function = body.function(free_name(f"{name}_frozen", self.functions))
        for args, changed in ((function.signature.input_arg, arguments), (function.signature.output_arg, returned)):
            for at, each in changed.items():
                args[at].type = each.dtype.enum  # type: ignore[assignment]
                args[at].ClearField("handle_data")
                args[at].ClearField("experimental_full_type")
        for at in arguments:
            function.arg_attr.pop(at, None)
            function.resource_arg_unique_id.pop(at, None)
        _forget_handles(function)
        function.attr.pop("api_implements", None)  # or the optimiser may swap it for one that takes handles
        self.functions[function.signature.name] = function
        self._copies[key] = function.signature.name, returned
        return self._copies[key]


def _replace_read(graph: Builder, node: protos.NodeDef, held: _Held, depth: int) -> None:
    name, inputs, dtype = node.name, node.input[:], held.dtype
    if node.op == "ReadVariableOp":
        graph.node("Identity", *inputs, name=name, T=dtype)
    elif node.op == "VariableShape":
        graph.node("Shape", *inputs, name=name, T=dtype, out_type=graph.attrs(node)["out_type"])
    elif node.op == "ResourceGatherNd":
        graph.node("GatherNd", *inputs, name=name, Tparams=dtype, Tindices=node.attr["Tindices"])
    elif node.op == "ResourceGather" and len(inputs) > 1:
        batch = attr(node, "batch_dims").i
        # It waits for the indices, so as to be in the same TF1 loop or branch.
        axis = graph.constant(batch, name=free_name(f"{name}/axis", graph.nodes), after=[] if depth else inputs[1:2])
        types = {"Tparams": dtype, "Tindices": node.attr["Tindices"], "Taxis": dtypes.INT32}
        graph.node("GatherV2", *inputs[:2], axis, *inputs[2:], name=name, attrs=types, batch_dims=batch)
    else:
        raise _refusal(node, held.variable, "needs it as a variable")


def _retype(node: protos.NodeDef, name: str, changed: Given) -> None:
    for at, held in changed.items():
        if not 0 <= at < len(node.attr[name].list.type):
            raise _refusal(node, held.variable, f"has more tensors than its attribute {name} lists")
        node.attr[name].list.type[at] = held.dtype.enum  # type: ignore[call-overload]
