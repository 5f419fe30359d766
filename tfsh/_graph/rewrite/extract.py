"""The part of a graph between feeds and fetches, as a graph of its own."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tfsh._errors import InputError
from tfsh._graph import dtypes, protos
from tfsh._graph.attrs import attr
from tfsh._graph.builder import Builder, copied
from tfsh._graph.catalog import Catalog
from tfsh._graph.dtypes import DType, Spec
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, Graph, Ref, parse_ref, source
from tfsh._graph.rewrite.flat import Flat

Nodes = dict[str, "protos.NodeDef"]
NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
_INERT = frozenset({"Const", "NoOp", "Identity"})


def free_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def tensor_dtype(graph: Graph, ref: Ref, catalog: Catalog) -> DType | None:
    """By the op that makes the tensor or, where the library lacks that op, by one that takes it."""
    if made := catalog.output_dtypes(graph.nodes[ref.node]):
        if not 0 <= ref.output < len(made):
            raise InputError(f"there is no tensor {ref}: the last of that node is {ref.node}:{len(made) - 1}")
        return made[ref.output]
    for user in graph.consumers.get(ref.node, ()):
        for given, port in zip(graph.inputs(user), catalog.inputs(graph.nodes[user]), strict=False):
            if given == ref and port.dtype:
                return port.dtype
    return None


def cut(
    graph: Graph, roots: Sequence[Ref], fed: Collection[Ref], spec_of: Callable[[Ref], Spec]
) -> tuple[Nodes, dict[Ref, Ref]]:
    """Copies of the nodes that `roots` need, and the placeholder that stands for each fed tensor."""
    kept = graph.needed(roots, fed)
    still_there = set(kept)
    part = Builder()
    nodes, stand_ins = part.nodes, {}
    for ref in fed:
        if graph.ops[ref.node] in PLACEHOLDERS:
            stand_ins[ref] = part.add(copied(graph.nodes[ref.node]))
        else:
            dtype, shape = spec_of(ref)
            if dtype is None:
                raise InputError(
                    f"the dtype of {ref} is not known", "load its op with --plugin, or feed another tensor"
                )
            whole = ref.output == 0 and ref.node not in still_there
            name = ref.node if whole else free_name(f"{ref.node}_{ref.output}", graph.nodes)
            stand_ins[ref] = part.placeholder(dtype, shape, name=name)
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
    for name, node in nodes.items():
        places = attr(node, "_class").list.s if "_class" in node.attr else ()
        kept = [each for each in places if each.decode(errors="replace").removeprefix("loc:@") in nodes]
        if len(kept) < len(places):
            nodes[name] = changed = copied(node)
            changed.attr["_class"].list.s[:] = kept
            if not kept:
                del changed.attr["_class"]


def rename(nodes: Nodes, names: Mapping[str, str]) -> None:
    """Change the nodes in place, with their edges and colocations."""
    moved = {f"loc:@{old}".encode(): f"loc:@{new}".encode() for old, new in names.items()}
    old = list(nodes.values())
    nodes.clear()
    for node in old:
        node.name = names.get(node.name, node.name)
        nodes[node.name] = node
        for at, text in enumerate(node.input[:]):
            if (name := source(text)) in names:
                node.input[at] = text.replace(name, names[name], 1)
        if "_class" in node.attr:
            places = node.attr["_class"].list.s
            places[:] = [moved.get(place, place) for place in places]


def restore_call_names(graph: Builder, flat: Flat, fetches: Iterable[Ref]) -> dict[Ref, Ref]:
    """Make 'call:0' mean in `graph` what it meant before the call was inlined. Returns the new name of each fetch."""
    nodes = graph.nodes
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
        types = [dtypes.from_enum(nodes[each.node].attr["T"].type) for each in outputs]
        graph.node("IdentityN", *outputs, name=call, T=types)
        renamed.update((ref, flat.unref(ref)) for ref in refs)
    return renamed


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
