"""Find out whether running a node has side effects, such as changing a variable, a table, a queue or a file."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import TYPE_CHECKING

from tfsh._graph import functions as fn
from tfsh._graph import op_effects
from tfsh._graph.catalog import writes_variable
from tfsh._graph.flow import CONDITIONALS, LOOPS
from tfsh._graph.graph import CALLS, QUEUES, VARIABLES, Graph, TensorRef
from tfsh._graph.opaque import XLA_MODULE, is_module_op

if TYPE_CHECKING:
    from tfsh._graph import protos

RANDOM = re.compile(
    r"Random(Uniform|Standard|Gamma$|Poisson|Shuffle$|Crop)|(Parameterized)?TruncatedNormal|Multinomial"
)
_READ_ONLY = re.compile(
    "ReadVariableOp|ResourceGather|VariableShape|VarIsInitializedOp|IsVariableInitialized|LookupTable(Find|Size|Export)"
)
# These are stateful or take references, and change nothing that outlives the run.
_RUN_LOCAL = re.compile(r"(Mutable\w*)?HashTable|TensorArray|Stack(Push|Pop|Close|V2|$)|Ref[A-Z]")
DIAGNOSTIC_OPS = frozenset({"Assert", "Print", "PrintV2", "CheckNumerics", "CheckNumericsV2"})  # stateful, yet harmless
_CONTAINERS = CALLS | CONDITIONALS | LOOPS | VARIABLES | QUEUES | {XLA_MODULE}  # any effect is in their functions
_CHANGES_RESOURCE = re.compile(
    r"Queue(Enqueue|Dequeue|Close)|(MultiDevice)?Iterator(GetNext|Init)|MakeIterator|Delete\w*Iterator"
    r"|InitializeTable|LookupTable(Insert|Import|Remove)|Reader(Read|Reset|RestoreState)|RecordInput"
    r"|(Ordered)?(Map)?(Stage$|StageClear|Unstage)|(Ordered)?MapClear|Barrier(Insert|Take|Close)"
    r"|(Resource|Sparse)?Accumulator(Apply|Take|Set)|DestroyResourceOp|DeleteSessionTensor"
    r"|Write\w*Summary|ImportEvent|(Flush|Close)SummaryWriter"
)


@cache
def _always_changes_state(op: str) -> bool:
    """Return whether the op is known by name to have a side effect. Old models do not mark SaveV2 as stateful."""
    reaches_outside = op_effects.unconditional_effect(op) not in (None, op_effects.READS)
    return reaches_outside or writes_variable(op) or _CHANGES_RESOURCE.match(op) is not None


def has_known_effect(node: protos.NodeDef, functions: fn.Functions) -> bool:
    """Return whether a node, or a function that it calls, uses a built-in op with a side effect.

    This needs no op definitions, and so no library. `EffectChecker` also covers the ops of plugins.
    """
    for each in fn.with_bodies([node], functions):
        if _always_changes_state(each.op):
            return True
        # A cache's file name is an input, which is not known here; only an iterator would write to it.
        if op_effects.may_have_effect(each.op) and op_effects.node_effect(each, b"") not in (None, op_effects.READS):
            return True
    return False


def nodes_with_known_effect(graph: Graph) -> list[str]:
    """Return the nodes of `graph` for which `has_known_effect` holds."""
    suspects = set(graph.ops.values())
    if not graph.functions:
        suspects = {op for op in suspects if _always_changes_state(op) or op_effects.may_have_effect(op)}
    return [name for name in graph.nodes_with_op(suspects) if has_known_effect(graph.nodes[name], graph.functions)]


def dependents(graph: Graph, causes: Iterable[str], fed: Collection[TensorRef] = ()) -> dict[str, str]:
    """Map each node that cannot run without one of `causes` to that cause. A fed tensor needs nothing."""
    found = {name: name for name in causes}
    stack = list(found)
    while stack:
        name = stack.pop()
        for consumer in graph.consumers.get(name, ()):
            if consumer not in found and any(ref.node == name and ref not in fed for ref in graph.inputs(consumer)):
                found[consumer] = found[name]
                stack.append(consumer)
    return found


class EffectChecker:
    """Decides which nodes have side effects, using the definitions of their ops.

    A node that holds functions has the effects of their bodies. An op that `lookup` does not know is assumed to have
    some.
    """

    def __init__(self, functions: fn.Functions, lookup: fn.OpLookup) -> None:
        self._functions = functions
        self._lookup = lookup
        self._has_effect = cache(self._op_has_effect)

    def _op_has_effect(self, op: str) -> bool:
        if (
            op in _CONTAINERS
            or op in self._functions
            or is_module_op(op)
            or any(kind.match(op) for kind in (_READ_ONLY, _RUN_LOCAL, RANDOM))
        ):
            return False
        if _always_changes_state(op):
            return True
        known = self._lookup(op)
        return known is None or known.is_stateful or any(arg.is_ref for arg in known.input_arg)

    def ops(self, nodes: Iterable[protos.NodeDef]) -> set[str]:
        """Return the ops of `nodes` and of all the functions that they may call."""
        return {node.op for node in fn.with_bodies(nodes, self._functions)}

    def state_changing_ops(self, nodes: Iterable[protos.NodeDef]) -> list[str]:
        """Return the ops, in `nodes` or their functions, that may change a variable, a table, a queue or a file."""
        return [op for op in self.ops(nodes) - DIAGNOSTIC_OPS if self._has_effect(op)]

    def changes_state(self, nodes: Iterable[protos.NodeDef]) -> bool:
        """Return whether any of `nodes` may change a variable, a table, a queue or a file."""
        return bool(self.state_changing_ops(nodes))

    def only_reads(self, node: protos.NodeDef) -> bool:
        """Return whether a node is stateful but changes nothing, so it need not run unless its outputs are used."""
        if node.op in CONDITIONALS or node.op in LOOPS:
            return not any(map(self._has_effect, self.ops([node])))
        return bool(_READ_ONLY.match(node.op) or RANDOM.match(node.op))
