"""The flattener: calls inlined as plain nodes, named by their call path.

This one rewrite gives fetching and feeding inside functions, the NaN search, layer-by-layer comparison, gradients
and freezing. The bodies of While stay functions, and so do those of If and Case unless they are asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Mapping

from tfsh._errors import InputError
from tfsh._graph import dtypes, flow, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr, make_node
from tfsh._graph.effects import Effects
from tfsh._graph.graph import CALLS, Graph, Ref, source
from tfsh._graph.rewrite.flat import HELPER, Flat, Place, rewired

MAX_NODES = 2_000_000  # a few small functions that each call the next twice would otherwise fill the memory
MAX_DEPTH = 200


def flatten(graph: Graph, roots: Iterable[Ref], lookup: fn.OpLookup, *, branches: bool = False) -> Flat:
    """`graph`, with every call that `roots` need inlined. With `branches`, If and Case become Switch and Merge nodes.

    `lookup` says which output 'node:name:0' is. Without an answer, an op's outputs are taken to be one list.
    """
    flat = Flat(graph)
    if not graph.functions:
        return flat
    needed = {name: graph.nodes[name] for name in graph.needed(roots)}
    inliner = _Inliner(flat, lookup, branches, needed.values())
    calls = [node for node in needed.values() if inliner.opens(node)]
    fn.refuse_recursion(calls, graph.functions)
    nested = flow.nesting(needed) if calls else {}
    for call in calls:
        inliner.open(call, call.name, 0, gated=call.name in nested)
    for name, node in flat.nodes.items():
        if any(source(text) in flat.calls for text in node.input[:]):
            flat.nodes[name] = rewired(node, map(flat.ref, flat.inputs(name)))
    return flat


def _split_inputs(node: protos.NodeDef) -> tuple[list[str], list[str]]:
    """The data inputs and the control inputs."""
    inputs = node.input[:]
    return [text for text in inputs if text[:1] != "^"], [text for text in inputs if text[:1] == "^"]


def _branches(node: protos.NodeDef) -> dict[str, protos.NameAttrList]:
    if node.op.endswith("If"):
        return {label: attr(node, f"{label}_branch").func for label in ("then", "else")}
    return {f"branch{at}": function for at, function in enumerate(attr(node, "branches").list.func)}


class _Inliner:
    def __init__(self, flat: Flat, lookup: fn.OpLookup, branches: bool, needed: Iterable[protos.NodeDef]) -> None:
        self.flat = flat
        self.lookup = lookup
        self.branches = branches
        self.effects = Effects(flat.functions, lookup)
        # A function waits for its reads, to order them before writes. Where nothing writes, that would only keep
        # alive what a feed has cut off, such as an embedding look-up and the input that it needs.
        self.orders_reads = self.effects.writes(needed)

    def opens(self, node: protos.NodeDef) -> bool:
        functions = self.flat.functions
        if self.branches and node.op in flow.BRANCHES:
            return {each.name in functions for each in _branches(node).values()} == {True}
        return fn.called(node, functions) in functions

    def open(self, node: protos.NodeDef, top: str, depth: int, *, gated: bool) -> None:
        """`gated` says that the node is in a TF1 loop or branch, where it runs only if all its inputs arrive."""
        if depth > MAX_DEPTH:
            raise InputError(f"calls under {top} nest more than {MAX_DEPTH} deep", code="RESOURCE_EXHAUSTED")
        if node.op in flow.BRANCHES:
            self._lower(node, top, depth, gated)
        else:
            self._inline(node, top, depth, gated)

    def add(self, node: protos.NodeDef, place: Place) -> str:
        if len(self.flat.inner) >= MAX_NODES:
            raise InputError(f"inlining {place.call} gives more than {MAX_NODES:,} nodes", code="RESOURCE_EXHAUSTED")
        self.flat.nodes[node.name] = node
        self.flat.inner[node.name] = place
        return node.name

    def _inline(self, call: protos.NodeDef, top: str, depth: int, gated: bool) -> None:
        flat, path = self.flat, call.name
        function = flat.functions[fn.called(call, flat.functions) or ""]
        signature = function.signature
        place = Place(top, signature.name)
        attrs = fn.with_defaults(signature, dict((attr(call, "f").func if call.op in CALLS else call).attr))
        data, after = _split_inputs(call)
        types = {arg.name: fn.arg_dtypes(arg, attrs) for arg in signature.input_arg}
        wanted = [dtype for each in types.values() for dtype in each]
        if len(wanted) != len(data):
            raise InputError(f"{path} passes {len(data)} inputs to {signature.name}, which takes {len(wanted)}")
        after = self._gate(call, wanted, place) if gated else after
        given = iter(data)
        arguments = {name: [next(given) for _ in each] for name, each in types.items()}
        body = {node.name: _instantiate(node, attrs, path) for node in function.node_def}
        names = {name: self._free(path, name, body) for name in body}
        idle = set() if self.orders_reads else {name for name, node in body.items() if self.effects.only_reads(node)}

        def resolve(text: str) -> list[str]:
            name, *rest = text.lstrip("^").split(":")
            if name in arguments and name not in body:
                if text[0] == "^":
                    return [f"^{source(each)}" for each in arguments[name]]
                return arguments[name][int(rest[0]) :][:1] if rest and rest[0].isdecimal() else arguments[name]
            if name not in body:
                raise InputError(f"function {signature.name} uses {text!r}, which it does not define")
            if text[0] == "^":
                return [] if name in idle else [f"^{names[name]}"]
            return [f"{names[name]}:{index}" for index in self._outputs(body[name], rest)]

        nested = flow.nesting(body)
        acting = sorted(function.control_ret.values())
        if call.op not in CALLS:  # a direct call runs every stateful op, listed or not
            acting += [
                name for name in body if name not in nested and (op := self._op(body[name].op)) and op.is_stateful
            ]
        effects = [each for name in acting for each in resolve(f"^{name}")]
        wiring = {name: [each for text in node.input[:] for each in resolve(text)] for name, node in body.items()}
        own = set(names.values())
        for name, node in body.items():
            from_outside = not any(source(text) in own for text in wiring[name])
            node.input[:] = wiring[name] + [text for text in after if from_outside and text not in wiring[name]]
            node.name = names[name]
            node.device = node.device or call.device
            self.add(node, place)
        results: list[tuple[str, dtypes.DType | None]] = []
        for arg in signature.output_arg:
            if arg.name not in function.ret:
                raise InputError(f"function {signature.name} never sets its output {arg.name!r}")
            results += zip(resolve(function.ret[arg.name]), fn.arg_dtypes(arg, attrs), strict=False)
        self._close(call, [*effects, *after], results, place)
        for name, node in body.items():
            if self.opens(node):
                self.open(node, top, depth + 1, gated=gated or name in nested)

    def _close(
        self, call: protos.NodeDef, effects: list[str], results: Iterable[tuple[str, dtypes.DType | None]], place: Place
    ) -> None:
        flat, path = self.flat, call.name
        flat.calls[path] = call
        flat.nodes[path] = make_node(path, "NoOp", dict.fromkeys(effects))
        for at, (text, dtype) in enumerate(results):
            output = make_node(f"{path}{HELPER}out{at}", "Identity", [text, f"^{path}"], {"T": dtype} if dtype else {})
            flat.outputs[Ref(path, at)] = Ref(self.add(output, place))

    def _gate(self, call: protos.NodeDef, types: Iterable[dtypes.DType | None], place: Place) -> list[str]:
        """A control input that arrives when all the call's inputs have. An edge from a Switch itself always would."""
        data, after = _split_inputs(call)
        for at, (text, dtype) in enumerate(zip(data, types, strict=False)):
            arrival = make_node(f"{call.name}{HELPER}in{at}", "Identity", [text], {"T": dtype} if dtype else {})
            after.append(f"^{self.add(arrival, place)}")
        return [f"^{self.add(make_node(f'{call.name}{HELPER}gate', 'NoOp', after), place)}"]

    def _lower(self, node: protos.NodeDef, top: str, depth: int, gated: bool) -> None:
        path, branches = node.name, _branches(node)
        place = Place(top, self.flat.inner[path].function if path in self.flat.inner else "")
        data, after = _split_inputs(node)
        ins, outs = ([dtypes.from_enum(each) for each in attr(node, key).list.type] for key in ("Tin", "Tout"))
        if len(data) != len(ins) + 1:
            raise InputError(f"{path} has {len(data)} inputs, but its attributes describe {len(ins) + 1}")
        chooser = dtypes.from_enum(attr(node, "Tcond").type) if "then" in branches else dtypes.INT32
        after = self._gate(node, [chooser, *ins], place) if gated else after

        def helper(name: str, op: str, *inputs: str, **attrs: object) -> str:
            return self.add(make_node(f"{path}{HELPER}{name}", op, inputs, attrs), place)

        choice = helper("choice", "Identity", data[0], *after, T=chooser)
        calls, ends = [], []
        for (label, function), taken in zip(branches.items(), _tests(helper, choice, chooser, branches), strict=True):
            switches = [
                helper(f"{label}_in{at}", "Switch", text, taken, T=dtype) + ":1"
                for at, (text, dtype) in enumerate(zip([taken, *data[1:]], [dtypes.BOOL, *ins], strict=True))
            ]
            pivot = helper(f"{label}_pivot", "Identity", switches[0], T=dtypes.BOOL)
            name, inputs = self._free(path, label, ()), [*switches[1:], f"^{pivot}"]
            calls.append(make_node(name, "StatefulPartitionedCall", inputs, f=function, Tin=ins, Tout=outs))
            self.add(calls[-1], place)
            ends.append(helper(f"{label}_end", "Identity", pivot, f"^{name}", T=dtypes.BOOL))
        results = [
            (helper(f"merge{at}", "Merge", *(f"{call.name}:{at}" for call in calls), T=dtype, N=len(calls)), dtype)
            for at, dtype in enumerate(outs)
        ]
        self._close(node, [f"^{helper('end', 'Merge', *ends, T=dtypes.BOOL, N=len(ends))}"], results, place)
        for call in calls:
            self.open(call, top, depth + 1, gated=False)  # its pivot ties it to the branch

    def _free(self, path: str, name: str, siblings: Container[str]) -> str:
        free = name
        while f"{path}/{free}" in self.flat.nodes or (free != name and free in siblings):
            free += "_"
        return f"{path}/{free}"

    def _op(self, name: str) -> protos.OpDef | None:
        return self.flat.functions[name].signature if name in self.flat.functions else self.lookup(name)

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


def _tests(helper: Callable[..., str], choice: str, dtype: dtypes.DType, labels: Collection[str]) -> list[str]:
    """For each branch, a scalar that says whether it is taken."""
    if "then" in labels:
        truth = helper("truth", "ToBool", choice, T=dtype)
        return [truth, helper("untruth", "LogicalNot", truth)]

    def test(op: str, number: int) -> str:
        value = protos.TensorProto(dtype=dtype.enum, int_val=[number])  # type: ignore[arg-type]
        constant = helper(f"{op}{number}_of", "Const", f"^{choice}", dtype=dtype, value=value)
        return helper(f"{op}{number}", op, choice, constant, T=dtype)

    last = len(labels) - 1  # it also takes every index that is out of range
    beyond = helper("beyond", "LogicalOr", test("Less", 0), test("GreaterEqual", last))
    return [*(test("Equal", at) for at in range(last)), beyond]


def _instantiate(node: protos.NodeDef, attrs: fn.Attrs, path: str) -> protos.NodeDef:
    """A copy of a body's node, with the caller's values for the function's attributes."""
    copy = protos.NodeDef()
    copy.CopyFrom(node)
    copy.ClearField("experimental_debug_info")
    if "_class" in copy.attr:  # it names nodes by their names in the function
        del copy.attr["_class"]
    if copy.op in flow.ENTERS:  # two calls of one function must not share a loop's frame
        copy.attr["frame_name"].s = f"{path}/".encode() + copy.attr["frame_name"].s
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
