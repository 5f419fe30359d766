"""The nodes that a model's outputs need, in the order that data flows."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from tfsh._graph import flow
from tfsh._graph.graph import PLACEHOLDERS, VARIABLES, Graph, Ref
from tfsh._model.names import Names

# These have a value that no feed decides.
_STORES = VARIABLES | {"Const", "HashTableV2", "HashTable", "MutableHashTableV2", "MutableDenseHashTableV2"}
# What these make of constants and variables is still a weight, as far as a reader is concerned.
_PREPARES = frozenset(
    """Identity ReadVariableOp NoOp Enter RefEnter Cast Dequantize Transpose Reshape ExpandDims Squeeze Pack
    FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel""".split()  # noqa: SIM905
)


class Flow(NamedTuple):
    """Names are call paths, and include the flattener's own nodes."""

    inputs: list[str]
    computed: list[str]  # the inputs, and then each node after those that it uses
    supplies: dict[str, str]  # weights, constants and their reads, each with the first computed node that uses it


def data_flow(names: Names, roots: Iterable[Ref] | None = None, fed: Collection[Ref] = ()) -> Flow:
    """How `roots` come about, which are by default the outputs. `roots` and `fed` are tensors of `names.flat`."""
    flat = names.flat
    if roots is None:
        roots = [flat.ref(port.ref) for port in names.outputs.values()]
    order, sources = _ordered(flat, list(roots), fed)
    ops = flat.ops
    inputs = list(dict.fromkeys([ref.node for ref in fed] + [name for name in order if ops[name] in PLACEHOLDERS]))
    given = set(inputs)
    fixed: set[str] = set()
    for name in order:
        if ops[name] in _STORES or (ops[name] in _PREPARES and fixed.issuperset(sources[name])):
            fixed.add(name)
    computed = [name for name in order if name not in fixed and name not in given]
    supplies: dict[str, str] = {}
    for name in computed if fixed else ():
        waiting = sources[name][::-1]
        while waiting:
            if (each := waiting.pop()) in fixed and each not in supplies:
                supplies[each] = name
                waiting += sources[each][::-1]
    # What is left is an output itself, such as the value of a variable.
    computed += [name for name in order if name in fixed and name not in supplies]
    return Flow(inputs, inputs + computed, supplies)


def _ordered(graph: Graph, roots: list[Ref], fed: Collection[Ref]) -> tuple[list[str], dict[str, list[str]]]:
    """The needed nodes in order, and the nodes that give each its data."""
    order = graph.needed(roots, fed)
    if any(graph.ops[name] in flow.BACK_EDGES for name in order):
        order = flow.in_order({name: graph.nodes[name] for name in order})
    sources = {}
    for name in order:
        sources[name] = [text.partition(":")[0] for text in graph.nodes[name].input[:] if text[:1] != "^"]
    return order, sources
