"""The part of a graph between feeds and fetches, as a graph of its own."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tfsh._errors import InputError
from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.attrs import make_node, make_placeholder
from tfsh._graph.dtypes import DType, Spec
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, Graph, Ref, parse_ref, source
from tfsh._graph.rewrite.flat import Flat

Nodes = dict[str, "protos.NodeDef"]
_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
_INERT = frozenset({"Const", "NoOp", "Identity"})


def copied(node: protos.NodeDef) -> protos.NodeDef:
    copy = protos.NodeDef()
    copy.CopyFrom(node)
    return copy


def free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def tensor_dtype(graph: Graph, ref: Ref, lookup: fn.OpLookup) -> DType | None:
    """By the op that makes the tensor or, where the library lacks that op, by one that takes it."""

    def types(name: str, outputs: bool) -> list[DType | None]:
        node = graph.nodes[name]
        op = graph.functions[node.op].signature if node.op in graph.functions else lookup(node.op)
        if op is None:
            return []
        attrs = fn.with_defaults(op, dict(node.attr))
        return [dtype for arg in (op.output_arg if outputs else op.input_arg) for dtype in fn.arg_dtypes(arg, attrs)]

    if made := types(ref.node, outputs=True):
        if not 0 <= ref.output < len(made):
            raise InputError(f"there is no tensor {ref}: the last of that node is {ref.node}:{len(made) - 1}")
        return made[ref.output]
    for user in graph.consumers.get(ref.node, ()):
        for given, dtype in zip(graph.inputs(user), types(user, outputs=False), strict=False):
            if given == ref and dtype:
                return dtype
    return None


def cut(
    graph: Graph, roots: Sequence[Ref], fed: Collection[Ref], spec_of: Callable[[Ref], Spec]
) -> tuple[Nodes, dict[Ref, Ref]]:
    """Copies of the nodes that `roots` need, and the placeholder that stands for each fed tensor."""
    kept = graph.needed(roots, fed)
    still_there = set(kept)
    nodes: Nodes = {}
    stand_ins: dict[Ref, Ref] = {}
    for ref in fed:
        if graph.ops[ref.node] in PLACEHOLDERS:
            node = copied(graph.nodes[ref.node])
        else:
            dtype, shape = spec_of(ref)
            if dtype is None:
                raise InputError(
                    f"the dtype of {ref} is not known", "load its op with --plugin, or feed another tensor"
                )
            whole = ref.output == 0 and ref.node not in still_there
            node = make_placeholder(
                ref.node if whole else free_name(f"{ref.node}_{ref.output}", graph.nodes), dtype, shape
            )
        nodes[node.name], stand_ins[ref] = node, Ref(node.name)
    for name in kept:
        nodes[name] = node = copied(graph.nodes[name])
        for at, ref in enumerate(graph.inputs(name)):
            if ref.node not in graph.nodes:
                raise InputError(f"{name} has an input {node.input[at]!r} that names no node", "`check` says more")
            if stand_ins.get(ref, ref) != ref:
                node.input[at] = stand_ins[ref].node
    return nodes, stand_ins


def prune(nodes: Nodes, roots: Iterable[Ref]) -> Nodes:
    """Without waits for what does nothing, such as a read that is now a constant, nor what only those needed."""
    graph, inert = Graph(nodes, {}), set()
    roots = list(roots)
    for name in graph.needed(roots):
        node = nodes[name]
        inputs = [text for text in node.input[:] if text[:1] != "^" or text[1:] not in inert]
        if len(inputs) < len(node.input):
            node.input[:] = inputs
        if node.op in _INERT and all(source(text) in inert for text in inputs):
            inert.add(name)
    return {name: nodes[name] for name in graph.needed(roots)}


def drop_lost_colocations(nodes: Nodes) -> None:
    """TensorFlow refuses a graph in which a node is to be placed beside one that is not there."""
    for node in nodes.values():
        if "_class" in node.attr:
            places = node.attr["_class"].list.s
            places[:] = [each for each in places if each.decode(errors="replace").removeprefix("loc:@") in nodes]
            if not places:
                del node.attr["_class"]


def rename(nodes: Nodes, names: Mapping[str, str]) -> None:
    old = list(nodes.values())
    nodes.clear()
    for node in old:
        node.name = names.get(node.name, node.name)
        nodes[node.name] = node
        for at, text in enumerate(node.input[:]):
            if (name := source(text)) in names:
                node.input[at] = text.replace(name, names[name], 1)


def shorten_names(nodes: Nodes, flat: Flat) -> dict[str, str]:
    """Give nodes from inside functions the names that users know them by. Returns those that changed."""
    shorts = ((path, flat.short(path)) for path in nodes if path in flat.inner)
    names = {path: short for path, short in shorts if short not in nodes}
    rename(nodes, names)
    return names


def name_inputs(nodes: Nodes, keys: Mapping[str, str]) -> dict[str, str]:
    """Name placeholders after a signature's inputs, where those names are free. The old names can still be fed."""
    named = {}
    for name, key in keys.items():
        node = nodes[name]
        if node.op in PLACEHOLDERS and key not in nodes and _NODE_NAME.fullmatch(key):
            node.name = named[name] = key
            nodes[key], nodes[name] = node, make_node(name, "Identity", [key], T=node.attr["dtype"])
    return named


def restore_call_names(nodes: Nodes, flat: Flat, fetches: Iterable[Ref]) -> dict[Ref, Ref]:
    """Make 'call:0' mean in `nodes` what it meant before the call was inlined. Returns the new name of each fetch."""
    renamed: dict[Ref, Ref] = {}
    wanted: dict[str, list[Ref]] = {}
    for ref in fetches:
        if (original := flat.unref(ref)) != ref and ref.node in nodes and nodes[ref.node].op == "Identity":
            wanted.setdefault(original.node, []).append(ref)
    for call, refs in wanted.items():
        outputs = [flat.ref(Ref(call, at)) for at in range(max(flat.unref(ref).output for ref in refs) + 1)]
        if not all(each.node in nodes and nodes[each.node].op == "Identity" for each in outputs):
            continue
        if call in nodes:  # the NoOp that stands for the call's effects
            rename(nodes, {call: free_name(f"{call}/effects", nodes)})
        nodes[call] = make_node(call, "IdentityN", outputs)
        nodes[call].attr["T"].list.type.extend(nodes[each.node].attr["T"].type for each in outputs)
        renamed.update((ref, flat.unref(ref)) for ref in refs)
    return renamed


def name_outputs(nodes: Nodes, outputs: Mapping[str, Ref], dtypes: Mapping[str, DType | None]) -> dict[str, Ref]:
    """Add a node named after each of a signature's outputs, where that name is free."""
    named = dict(outputs)
    for key, dtype in dtypes.items():
        if dtype and key not in nodes and _NODE_NAME.fullmatch(key):
            nodes[key], named[key] = make_node(key, "Identity", [outputs[key]], T=dtype), Ref(key)
    return named


def data_only(graph: Graph, targets: Iterable[str]) -> Nodes:
    """Copies of `targets` and of what they take values from, waiting for nothing else."""
    nodes: Nodes = {}
    stack = list(targets)
    while stack:
        if (name := stack.pop()) not in nodes and name in graph.nodes:
            nodes[name] = node = copied(graph.nodes[name])
            node.input[:] = [text for text in node.input[:] if parse_ref(text).output != CONTROL]
            stack += map(source, node.input)
    return nodes
