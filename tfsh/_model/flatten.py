"""The flattener: calls inlined as plain nodes, named by their call path.

This one rewrite gives fetching and feeding inside functions, the NaN search, layer-by-layer comparison, gradients
and freezing. The bodies of If and While stay functions.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from tfsh._errors import InputError
from tfsh._model import functions as fn
from tfsh._model import protos
from tfsh._model.attrs import attr, make_node
from tfsh._model.graph import CALLS, CONTROL, Graph, Ref, parse_ref, source

MAX_NODES = 2_000_000  # a few small functions that each call the next twice would otherwise fill the memory
MAX_DEPTH = 200
_HELPER = "/."  # no name that TensorFlow makes has a scope that starts with a dot


class Place(NamedTuple):
    """Where an inlined node came from."""

    call: str  # the top-level call
    function: str


class Flat(Graph):
    """A graph with some calls inlined.

    A call at `path` becomes a NoOp of that name, which stands for its side effects, and an Identity for each output.
    `ref` leads from the call's outputs to those. Top-level nodes keep their names.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(dict(graph.nodes) if graph.functions else graph.nodes, graph.functions)
        self.inner: dict[str, Place] = {}
        self.calls: dict[str, protos.NodeDef] = {}  # what each inlined call was
        self.outputs: dict[Ref, Ref] = {}

    def ref(self, ref: Ref) -> Ref:
        return self.outputs.get(ref, ref)

    def unref(self, ref: Ref) -> Ref:
        """The reverse of `ref`."""
        call, helper, output = ref.node.rpartition(f"{_HELPER}out")
        return Ref(call, min(ref.output, 0) or int(output)) if helper and call in self.calls else ref

    def is_plumbing(self, name: str) -> bool:
        """Whether the flattener made this node, which then has no counterpart in the model."""
        return name in self.calls or (_HELPER in name and name in self.inner)

    @cached_property
    def changed(self) -> set[str]:
        """The nodes that the original graph cannot stand in for."""
        return self.downstream([*self.inner, *self.calls])

    @cached_property
    def _by_last_scope(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.inner:
            if _HELPER not in path:
                found.setdefault(path.rpartition("/")[2], []).append(path)
        return found

    def ending_with(self, suffix: str) -> list[str]:
        """The inner nodes whose path is `suffix`, or else ends with it."""
        if suffix in self.inner:
            return [suffix]
        return [path for path in self._by_last_scope.get(suffix.rpartition("/")[2], ()) if path.endswith(f"/{suffix}")]

    def short(self, path: str) -> str:
        """The name in its function, with as much of the call path as it takes to be unique."""
        if path not in self.inner or _HELPER in path:
            return path
        scopes = path.split("/")
        starts = [at for at in range(len(scopes) - 1, 0, -1) if "/".join(scopes[:at]) in self.calls]
        for suffix in ("/".join(scopes[at:]) for at in starts):
            if suffix not in self.nodes and self.ending_with(suffix) == [path]:
                return suffix
        return path


def flatten(graph: Graph, roots: Iterable[Ref], lookup: fn.OpLookup) -> Flat:
    """`graph`, with every call that `roots` need inlined.

    `lookup` says which output 'node:name:0' is. Without an answer, an op's outputs are taken to be one list.
    """
    flat = Flat(graph)
    if not graph.functions:
        return flat
    inliner = _Inliner(flat, lookup, gate=any(op in ("Enter", "Switch") for op in graph.ops.values()))
    calls = [name for name in graph.needed(roots) if fn.called(graph.nodes[name], graph.functions) in graph.functions]
    fn.refuse_recursion((graph.nodes[name] for name in calls), graph.functions)
    for name in calls:
        inliner.inline(graph.nodes[name], name, 0)
    for name, node in flat.nodes.items():
        if any(source(text) in flat.calls for text in node.input[:]):
            flat.nodes[name] = rewired = protos.NodeDef()
            rewired.CopyFrom(node)
            rewired.input[:] = [str(flat.ref(parse_ref(text))) for text in node.input[:]]
    return flat


class _Inliner:
    def __init__(self, flat: Flat, lookup: fn.OpLookup, gate: bool) -> None:
        self.flat = flat
        self.lookup = lookup
        # In a TF1 loop or branch, a node with no inputs must be tied to the call's inputs to land in the same frame.
        self.gate = gate

    def add(self, node: protos.NodeDef, place: Place) -> str:
        if len(self.flat.inner) >= MAX_NODES:
            raise InputError(f"inlining {place.call} gives more than {MAX_NODES:,} nodes", code="RESOURCE_EXHAUSTED")
        self.flat.nodes[node.name] = node
        self.flat.inner[node.name] = place
        return node.name

    def inline(self, call: protos.NodeDef, top: str, depth: int) -> None:
        flat, path = self.flat, call.name
        function = flat.functions[fn.called(call, flat.functions) or ""]
        signature = function.signature
        place = Place(top, signature.name)
        if depth > MAX_DEPTH:
            raise InputError(f"calls under {top} nest more than {MAX_DEPTH} deep", code="RESOURCE_EXHAUSTED")
        attrs = fn.with_defaults(signature, dict((attr(call, "f").func if call.op in CALLS else call).attr))
        arguments, after = self._arguments(call, signature, attrs, place)
        body = {node.name: _instantiate(node, attrs) for node in function.node_def}
        names = {name: self._free(f"{path}/{name}") for name in body}

        def resolve(text: str) -> list[str]:
            name, *rest = text.lstrip("^").split(":")
            if name in arguments and name not in body:
                if text[0] == "^":
                    return [f"^{source(each)}" for each in arguments[name]]
                return arguments[name][int(rest[0]) :][:1] if rest and rest[0].isdecimal() else arguments[name]
            if name not in body:
                raise InputError(f"function {signature.name} uses {text!r}, which it does not define")
            if text[0] == "^":
                return [f"^{names[name]}"]
            return [f"{names[name]}:{index}" for index in self._outputs(body[name], rest)]

        wiring = {name: [each for text in node.input[:] for each in resolve(text)] for name, node in body.items()}
        for name, node in body.items():
            from_outside = not any(source(text) in body for text in node.input[:])
            node.input[:] = wiring[name] + (after if from_outside else [])
            node.name = names[name]
            node.device = node.device or call.device
            self.add(node, place)

        effects = [each for name in sorted(function.control_ret.values()) for each in resolve(f"^{name}")]
        if call.op not in CALLS:  # a direct call runs every stateful op, listed or not
            effects += [f"^{node.name}" for node in body.values() if (op := self._op(node.op)) and op.is_stateful]
        flat.calls[path] = call
        flat.nodes[path] = make_node(path, "NoOp", dict.fromkeys([*effects, *after]))
        position = 0
        for arg in signature.output_arg:
            if arg.name not in function.ret:
                raise InputError(f"function {signature.name} never sets its output {arg.name!r}")
            for text, dtype in zip(resolve(function.ret[arg.name]), fn.arg_dtypes(arg, attrs), strict=False):
                output = make_node(
                    f"{path}{_HELPER}out{position}", "Identity", [text, f"^{path}"], {"T": dtype} if dtype else {}
                )
                flat.outputs[Ref(path, position)] = Ref(self.add(output, place))
                position += 1
        for node in body.values():
            if fn.called(node, flat.functions) in flat.functions:
                self.inline(node, top, depth + 1)

    def _free(self, name: str) -> str:
        while name in self.flat.nodes:
            name += "_"
        return name

    def _op(self, name: str) -> protos.OpDef | None:
        return self.flat.functions[name].signature if name in self.flat.functions else self.lookup(name)

    def _arguments(
        self, call: protos.NodeDef, signature: protos.OpDef, attrs: fn.Attrs, place: Place
    ) -> tuple[dict[str, list[str]], list[str]]:
        """The tensors for each argument, and the control inputs that the body must wait for."""
        data = [text for text in call.input[:] if parse_ref(text).output != CONTROL]
        after = [text for text in call.input[:] if parse_ref(text).output == CONTROL]
        types = {arg.name: fn.arg_dtypes(arg, attrs) for arg in signature.input_arg}
        wanted = [dtype for each in types.values() for dtype in each]
        if len(wanted) != len(data):
            raise InputError(f"{call.name} passes {len(data)} inputs to {signature.name}, which takes {len(wanted)}")
        if self.gate and data and wanted[0]:
            gate = make_node(f"{call.name}{_HELPER}gate", "Identity", data[:1], T=wanted[0])
            after.append(f"^{self.add(gate, place)}")
        given = iter(data)
        return {name: [next(given) for _ in each] for name, each in types.items()}, after

    def _outputs(self, node: protos.NodeDef, selector: list[str]) -> range:
        """The output indices that 'node:name:index' or 'node:name' stands for."""
        index = int(selector[-1]) if selector and selector[-1].isdecimal() else None
        start, count = 0, 1
        op = self._op(node.op)
        if op is not None and selector and len(op.output_arg) > (index is not None):
            attrs = fn.with_defaults(op, dict(node.attr))
            for arg in op.output_arg:
                count = len(fn.arg_dtypes(arg, attrs))
                if arg.name == selector[0]:
                    break
                start += count
        return range(start, start + count) if index is None else range(start + index, start + index + 1)


def _instantiate(node: protos.NodeDef, attrs: fn.Attrs) -> protos.NodeDef:
    """A copy of a body's node, with the caller's values for the function's attributes."""
    copy = protos.NodeDef()
    copy.CopyFrom(node)
    copy.ClearField("experimental_debug_info")
    if "_class" in copy.attr:  # it names nodes by their names in the function
        del copy.attr["_class"]
    if attrs:
        _substitute(copy.attr, attrs)
    return copy


def _substitute(values: Mapping[str, protos.AttrValue], attrs: fn.Attrs) -> None:
    for value in values.values():
        kind = value.WhichOneof("value")
        if kind == "placeholder" and value.placeholder in attrs:
            value.CopyFrom(attrs[value.placeholder])
        elif kind in ("func", "list"):
            for function in [value.func] if kind == "func" else value.list.func:
                _substitute(function.attr, attrs)
