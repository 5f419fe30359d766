"""New nodes on top of a graph, written as expressions: type attributes are inferred and numbers become constants."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, cast

from tfsh._errors import InputError
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr, make_attr, make_node, make_placeholder, shape_proto
from tfsh._graph.autodiff import ANONYMOUS
from tfsh._graph.dtypes import DType, Shape
from tfsh._graph.functions import Custom
from tfsh._graph.graph import CONTROL, Graph, Ref, parse_ref
from tfsh._graph.rewrite.flat import Flat
from tfsh._graph.rewrite.flatten import flatten

Operand = Ref | float | list[int] | list[Ref]  # a list of Refs fills a list input


def argument_name(name: str) -> str:
    """What TensorFlow makes of a node's name, for an argument or a result."""
    return re.sub(r"^[^a-z]*", "", re.sub(r"[^a-z0-9]", "_", name.lower())) or "unknown"


class Library(Protocol):
    """What is needed of TensorFlow."""

    @property
    def ops(self) -> Mapping[str, protos.OpDef]: ...

    def gradients(
        self, graph: protos.GraphDef, ys: Sequence[Ref], xs: Sequence[Ref], dys: Sequence[Ref]
    ) -> tuple[protos.GraphDef, list[Ref | None]] | str:
        """TF_AddGradients; or why it failed, which is '' for an op that has no gradient."""

    def function(
        self,
        graph: protos.GraphDef,
        name: str,
        inputs: Sequence[Ref],
        results: Mapping[str, Ref],
        effects: Sequence[str],
    ) -> protos.FunctionDef:
        """TF_GraphToFunction."""


class Builder:
    """`nodes` are those of the graph underneath and the new ones, whose names start with `scope`."""

    def __init__(
        self, library: Library, functions: fn.Functions, scope: str, base: Mapping[str, protos.NodeDef] | None = None
    ) -> None:
        self.library = library
        self.functions = dict(functions)
        self.gradients: Mapping[str, str] = {}  # the function library's gradient entries
        self.custom: Mapping[str, Custom] = {}  # by the _gradient_op_type of an IdentityN
        self.calls: dict[str, protos.NodeDef] = {}  # what was inlined, by path
        self.scope = scope
        self.nodes = dict(base or {})
        self.holds: dict[Ref, DType] = {}  # the dtype of each variable that arrives as an argument
        self.made: dict[str, protos.FunctionDef] = {}
        self.origins: dict[str, str] = {}  # for a new node, the user's node that it stands for
        self.origin = ""
        self.notes: dict[str, None] = {}
        self._numbers: Iterator[int] = itertools.count()
        self._types: dict[str, list[DType]] = {}

    @property
    def graph(self) -> Graph:
        return Graph(self.nodes, self.functions)

    def name(self, stem: str) -> str:
        while (name := f"{self.scope}{stem.lstrip('_')}_{next(self._numbers)}") in self.nodes:
            pass
        self.origins[name] = self.origin
        return name

    def add(self, node: protos.NodeDef) -> Ref:
        self.nodes[node.name] = node
        return Ref(node.name)

    def definition(self, op: str) -> protos.OpDef | None:
        return self.functions[op].signature if op in self.functions else self.library.ops.get(op)

    def attrs(self, node: protos.NodeDef) -> dict[str, protos.AttrValue]:
        """Those that the op declares, with their defaults."""
        definition = self.definition(node.op)
        if definition is None:
            raise InputError(f"the library has no op {node.op}", "load its op library with --plugin", code="NOT_FOUND")
        return {each.name: node.attr.get(each.name, each.default_value) for each in definition.attr}

    def types(self, name: str) -> list[DType]:
        """Of a node's outputs."""
        if name not in self._types:
            node = self.nodes[name]
            attrs, definition = self.attrs(node), cast("protos.OpDef", self.definition(node.op))
            found = [dtype for arg in definition.output_arg for dtype in fn.arg_dtypes(arg, attrs)]
            self._types[name] = [dtype or dtypes.from_enum(0) for dtype in found]
        return self._types[name]

    def dtype(self, ref: Ref) -> DType:
        return self.types(ref.node)[ref.output]

    def inputs(self, name: str) -> list[Ref]:
        """Without control inputs."""
        return [parse_ref(text) for text in self.nodes[name].input[:] if text[:1] != "^"]

    def outputs(self, name: str) -> list[Ref]:
        return [Ref(name, at) for at in range(len(self.types(name)))]

    def held(self, ref: Ref) -> DType | None:
        """The dtype of the variable that `ref` is a handle of."""
        while ref not in self.holds:
            node = self.nodes[ref.node]
            if node.op == "VarHandleOp":
                return dtypes.from_enum(attr(node, "dtype").type)
            if node.op not in ("Identity", "IdentityN", "While", "StatelessWhile", "Switch", "_SwitchN", "Merge"):
                return None
            ref = self.inputs(ref.node)[ref.output if node.op.endswith(("IdentityN", "While")) else 0]
        return self.holds[ref]

    def zeros(self, ref: Ref) -> Ref:
        """The gradient of something that had no effect."""
        if held := self.dtype(ref) == dtypes.RESOURCE and self.held(ref):
            ref = self("ReadVariableOp", ref, dtype=held)
        return self("ZerosLike", ref)

    def constant(self, value: float | list[int], dtype: DType = dtypes.INT32) -> Ref:
        exact = dtypes.INT32 if dtype.kind == "int" else dtypes.FLOAT64
        shape = shape_proto((len(value),) if isinstance(value, list) else ())
        tensor = protos.TensorProto(dtype=cast("Any", exact.enum), tensor_shape=shape)
        field: Any = tensor.int_val if dtype.kind == "int" else tensor.double_val
        field.extend(value if isinstance(value, list) else [value])
        return self.cast(self.add(make_node(self.name("Const"), "Const", dtype=exact, value=tensor)), dtype)

    def cast(self, ref: Ref, dtype: DType) -> Ref:
        return ref if self.dtype(ref) == dtype else self("Cast", ref, DstT=dtype)

    def placeholder(self, dtype: DType, holds: DType | None = None, name: str = "", shape: Shape | None = None) -> Ref:
        ref = self.add(make_placeholder(name or self.name("arg"), dtype, shape))
        self.holds.update({ref: holds} if holds else {})
        return ref

    def __call__(self, op: str, *operands: Operand, like: protos.NodeDef | None = None, **settings: object) -> Ref:
        """A new node's first output. It takes from `like` the attributes that both ops have, other than types."""
        definition = self.library.ops[op]
        shared = self.attrs(like) if like else {}
        attrs = {
            each.name: shared[each.name] for each in definition.attr if each.name in shared and each.type != "type"
        }
        attrs.update((key, make_attr(value)) for key, value in settings.items())
        pairs = list(zip(definition.input_arg, operands, strict=True))
        for arg, operand in pairs:
            many = bool(arg.number_attr or arg.type_list_attr)
            refs = cast("list[Ref]", operand) if many else [operand] if isinstance(operand, Ref) else []
            if arg.type_list_attr:
                attrs[arg.type_list_attr] = make_attr([self.dtype(ref) for ref in refs])
            if arg.number_attr:
                attrs[arg.number_attr] = make_attr(len(refs))
            if arg.type_attr and refs:
                attrs.setdefault(arg.type_attr, make_attr(self.dtype(refs[0])))
        inputs: list[Ref] = []
        for arg, operand in pairs:
            if arg.number_attr or arg.type_list_attr:
                inputs += cast("list[Ref]", operand)
            elif isinstance(operand, Ref):
                inputs.append(operand)
            else:
                enum = arg.type or attrs.setdefault(arg.type_attr, make_attr(dtypes.INT32)).type
                inputs.append(self.constant(cast("list[int]", operand), dtypes.from_enum(enum)))
        return self.add(make_node(self.name(op), op, inputs, attrs))

    def inline(self, function: protos.NameAttrList, arguments: Sequence[Ref]) -> list[Ref]:
        """The results of a function, as plain nodes."""
        if function.name not in self.functions:
            message = f"the library lacks a function that is called: {function.name}"
            raise InputError(message, "add it with --functions FILE")
        call = self.add(make_node(self.name("call"), function.name, arguments, dict(function.attr)))
        return self.expand(call.node, differentiating=True)

    def expand(self, call: str, *, differentiating: bool = False) -> list[Ref]:
        """Replace a call by its body. Its name stays, for its effects."""
        graph = Graph({call: self.nodes[call]}, self.functions)
        flat = flatten(graph, [Ref(call, CONTROL)], self.definition, branches=differentiating)
        self.nodes.update(flat.nodes)
        self.origins.update((name, f"{self.origin}{name.removeprefix(call)}") for name in flat.nodes)
        if differentiating:
            self.keep_calls(flat)
        return [inner for outer, inner in flat.outputs.items() if outer.node == call]

    def keep_calls(self, flat: Flat, opened: Collection[Ref] = ()) -> None:
        """Put back, as calls, the functions that have a gradient entry, unless one of `opened` is inside."""
        for path, call in flat.calls.items():
            inputs = [flat.ref(parse_ref(text)) for text in call.input if text[:1] != "^"]
            self.calls[path] = call = make_node(path, call.op, inputs, dict(call.attr))
            if fn.called(call, self.functions) in self.gradients and not any(
                ref.node.startswith(f"{path}/") and not flat.is_plumbing(ref.node) for ref in opened
            ):
                name = self.add(make_node(self.name("call"), call.op, inputs, dict(call.attr))).node
                self.origins[name] = path
                for ref in self.outputs(name):
                    output = flat.outputs[Ref(path, ref.output)].node
                    self.add(make_node(output, "Identity", [ref], T=self.dtype(ref)))

    def variable(self, value: Ref) -> Ref:
        """A variable that starts each run with `value`."""
        handle = self("VarHandleOp", dtype=self.dtype(value), shape=shape_proto(None), shared_name=ANONYMOUS)
        ready = self("Identity", handle)
        self.nodes[ready.node].input.append(f"^{self('AssignVariableOp', handle, value).node}")
        return ready

    def altered(self, y: Ref, changes: Mapping[Ref, Callable[[Ref], Ref]], cut: Collection[Ref] = ()) -> Ref:
        """A copy of `y`, computed with each tensor in `changes` passed through its function first."""
        copies: dict[str, str] = {}
        changed: dict[Ref, Ref] = {}

        def here(ref: Ref) -> Ref:
            plain = Ref(copies[ref.node], ref.output) if ref.node in copies and ref not in cut else ref
            if ref in changes and ref not in changed:
                changed[ref] = changes[ref](plain)
            return changed.get(ref, plain)

        for name in self.graph.needed([y], cut):
            node = self.nodes[name]
            old = [parse_ref(text) for text in node.input[:]]
            if (new := [here(ref) for ref in old]) != old:
                copies[name] = self.add(make_node(self.name(node.op), node.op, new, self.attrs(node))).node
                self.origins[copies[name]] = self.origins.get(name, name)
        return here(y)

    def new_nodes(self, roots: Iterable[Ref]) -> list[protos.NodeDef]:
        """The new nodes that `roots` need."""
        new = {name: node for name, node in self.nodes.items() if name.startswith(self.scope)}
        return [new[name] for name in Graph(new, self.functions).needed(roots)]

    def function(
        self, name: str, inputs: Sequence[Ref], results: Mapping[str, Ref], effects: Sequence[str] = ()
    ) -> protos.FunctionDef:
        """Of the nodes between the placeholders `inputs` and `results`."""
        outputs = {key: self("Identity", ref) for key, ref in results.items()}  # no result may be an argument
        roots = [*inputs, *outputs.values(), *(Ref(each, CONTROL) for each in effects)]
        graph_def = protos.GraphDef(node=[self.nodes[each] for each in self.graph.needed(roots)])
        graph_def.library.function.extend(self.functions[each] for each in fn.reachable(graph_def.node, self.functions))
        self.functions[name] = self.made[name] = self.library.function(graph_def, name, inputs, outputs, effects)
        return self.made[name]
