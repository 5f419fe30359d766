"""What running a node does besides computing its outputs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from tfsh._graph import functions as fn
from tfsh._graph.flow import BRANCHES, LOOPS
from tfsh._graph.graph import CALLS, QUEUES, VARIABLES

if TYPE_CHECKING:
    from tfsh._graph import protos

RANDOM = re.compile(
    r"Random(Uniform|Standard|Gamma$|Poisson|Shuffle$|Crop)|(Parameterized)?TruncatedNormal|Multinomial"
)
_READS = re.compile(
    "ReadVariableOp|ResourceGather|VariableShape|VarIsInitializedOp|IsVariableInitialized|LookupTable(Find|Size|Export)"
)
# These are stateful or take references, and change nothing that outlives the run.
_PASSING = re.compile(r"(Mutable\w*)?HashTable|TensorArray|Stack(Push|Pop|Close|V2|$)|Ref[A-Z]")
SPEAKS = frozenset({"Assert", "Print", "PrintV2", "CheckNumerics", "CheckNumericsV2"})  # stateful, yet harmless
_HOLDERS = CALLS | BRANCHES | LOOPS | VARIABLES | QUEUES | {"XlaCallModule"}  # which acts only through its functions


class Effects:
    """A node that holds functions does what their bodies do. An op that `lookup` does not know may do anything."""

    def __init__(self, functions: fn.Functions, lookup: fn.OpLookup) -> None:
        self._functions = functions
        self._lookup = lookup
        self._acts = cache(self._op_acts)

    def _op_acts(self, op: str) -> bool:
        if op in _HOLDERS or op in self._functions or any(kind.match(op) for kind in (_READS, _PASSING, RANDOM)):
            return False
        known = self._lookup(op)
        return known is None or known.is_stateful or any(arg.is_ref for arg in known.input_arg)

    def ops(self, nodes: Iterable[protos.NodeDef]) -> set[str]:
        return {node.op for node in fn.with_bodies(nodes, self._functions)}

    def changing(self, nodes: Iterable[protos.NodeDef]) -> list[str]:
        """The ops among them that may change a variable, a table, a queue or a file."""
        return [op for op in self.ops(nodes) - SPEAKS if self._acts(op)]

    def writes(self, nodes: Iterable[protos.NodeDef]) -> bool:
        return bool(self.changing(nodes))

    def only_reads(self, node: protos.NodeDef) -> bool:
        """Whether it is stateful, yet pointless to run unless its outputs are used."""
        if node.op in BRANCHES or node.op in LOOPS:
            return not any(map(self._acts, self.ops([node])))
        return bool(_READS.match(node.op) or RANDOM.match(node.op))
