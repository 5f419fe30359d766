"""The one place that knows what an op is: its definition, the types of its tensors, and whether it writes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.dtypes import DType

_WRITES_VARIABLE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|AssignVariableXlaConcatND"
    r"|(Resource)?(Sparse)?Apply[A-Z]\w+"
    r"|(Resource)?Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)"
    r"|(Resource)?(CountUpTo|StridedSliceAssign)"
    r"|Rng(ReadAnd)?Skip"
    r"|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial)\w*"
)


def writes_variable(op: str) -> bool:
    """Whether the op changes a variable that it is given. A random generator's state is a variable too."""
    return _WRITES_VARIABLE.fullmatch(op) is not None


class Port(NamedTuple):
    """One input or output tensor of a node. It is number `at` of those that the argument `arg` stands for."""

    arg: protos.OpDef.ArgDef
    at: int
    dtype: DType | None  # None where the node's attributes do not settle it


def ports(definition: protos.OpDef, attrs: fn.Attrs, *, outputs: bool) -> list[Port]:
    """The tensors that an op takes or gives when it has these attributes."""
    settled = fn.with_defaults(definition, attrs)
    found = []
    for arg in definition.output_arg if outputs else definition.input_arg:
        for at, dtype in enumerate(fn.arg_dtypes(arg, settled)):
            found.append(Port(arg, at, dtype))
    return found


class Catalog:
    """The ops that a graph may use: its own functions first, then whatever `lookup` knows.

    Calling it gives a definition, so it serves wherever an `OpLookup` is wanted. `lookup` is asked only when needed,
    as that may start the worker. `functions` is not copied, so functions that are added to it later are seen.
    """

    def __init__(self, lookup: fn.OpLookup, functions: Mapping[str, protos.FunctionDef] | None = None) -> None:
        self._lookup = lookup
        self.functions = {} if functions is None else functions

    def __call__(self, op: str) -> protos.OpDef | None:
        return self.functions[op].signature if op in self.functions else self._lookup(op)

    def attrs(self, node: protos.NodeDef) -> dict[str, protos.AttrValue]:
        """The node's attributes, with the defaults of those that it leaves out."""
        definition = self(node.op)
        return dict(node.attr) if definition is None else fn.with_defaults(definition, node.attr)

    def inputs(self, node: protos.NodeDef) -> list[Port]:
        """What the node takes, apart from control inputs. It is empty for an unknown op."""
        definition = self(node.op)
        return [] if definition is None else ports(definition, node.attr, outputs=False)

    def outputs(self, node: protos.NodeDef) -> list[Port]:
        """What the node gives. It is empty for an unknown op."""
        definition = self(node.op)
        return [] if definition is None else ports(definition, node.attr, outputs=True)

    def output_dtypes(self, node: protos.NodeDef) -> list[DType | None]:
        return [port.dtype for port in self.outputs(node)]

    def dtype(self, node: protos.NodeDef, output: int = 0) -> DType | None:
        """The dtype of one output, or None if the op is unknown or has no such output."""
        found = self.outputs(node)
        return found[output].dtype if 0 <= output < len(found) else None
