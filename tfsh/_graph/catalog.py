"""Look up facts about ops: their definitions, the types of their tensors, and whether they write variables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from tfsh._graph import dtypes, opaque, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr
from tfsh._graph.dtypes import DType, TensorSpec
from tfsh._graph.graph import INPUT_OPS, TABLES, VARIABLES

ASSIGNS = ("Assign", "AssignVariableOp")  # these give a variable a whole new value
OPTIMISER_PATTERN = r"(Resource)?(Sparse)?Apply[A-Z]\w+"  # a regular expression
_WRITES_VARIABLE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|AssignVariableXlaConcatND"
    rf"|{OPTIMISER_PATTERN}"
    r"|(Resource)?Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)"
    r"|(Resource)?(CountUpTo|StridedSliceAssign)"
    r"|Rng(ReadAnd)?Skip"
    r"|Stateful(Uniform|StandardNormal|TruncatedNormal|RandomBinomial)\w*"
)

# A GraphDef has no op definitions, and inspecting one must not load the library. So for the commonest ops, this has
# the dtype of the first output, or the attribute that names it. A test checks it against the library's definitions.
FIRST_OUTPUTS: dict[str, DType | str] = {
    **dict.fromkeys(
        """Abs Add AddN AddV2 AvgPool BatchMatMul BatchMatMulV2 BiasAdd ConcatV2 Conv2D DepthwiseConv2dNative Div Elu
        Exp ExpandDims FusedBatchNorm FusedBatchNormV3 Identity Log LogSoftmax MatMul Max MaxPool Maximum Mean Min
        Minimum Mul Neg Pack Pad Pow RealDiv Relu Relu6 Reshape Rsqrt Sigmoid Slice Softmax Softplus Sqrt Square Squeeze
        StridedSlice Sub Sum Tanh Transpose""".split(),  # noqa: SIM905
        "T",
    ),
    **dict.fromkeys(("Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"), dtypes.BOOL),
    **dict.fromkeys(("LogicalAnd", "LogicalOr"), dtypes.BOOL),
    "_Arg": "T",
    "Cast": "DstT",
    "GatherV2": "Tparams",
    "ReadVariableOp": "dtype",
    "TensorListGetItem": "element_dtype",
}
_HANDLES = frozenset({"VarHandleOp", *(op for op in TABLES if op.endswith("V2"))})


def writes_variable(op: str) -> bool:
    """Return whether the op changes a variable that it is given. A random generator's state counts as a variable."""
    return _WRITES_VARIABLE.fullmatch(op) is not None


def variable_spec(node: protos.NodeDef) -> TensorSpec:
    """Return the dtype and shape of the value that a variable node holds."""
    return TensorSpec(dtypes.from_enum(attr(node, "dtype").type), dtypes.shape_of(attr(node, "shape").shape))


def declared_spec(node: protos.NodeDef, output: int = 0, producer: int = 1000) -> TensorSpec:
    """Return an output's dtype and shape, as far as the node's attributes show them without its op's definition.

    `producer` is the GraphDef version of the node's graph.
    """
    op = node.op
    if op == "Const":
        tensor = attr(node, "value").tensor
        return TensorSpec(_dtype(tensor.dtype), dtypes.shape_of(tensor.tensor_shape))
    if op in _HANDLES:
        return TensorSpec(dtypes.RESOURCE, ())
    recorded = attr(node, "_output_shapes").list.shape
    shape = dtypes.shape_of(recorded[output]) if output < len(recorded) else None
    if op in INPUT_OPS or op in VARIABLES:
        declared = dtypes.shape_of(node.attr["shape"].shape) if "shape" in node.attr else None
        if declared == () and op == "Placeholder" and producer < 22:  # in those versions, [] meant unknown
            declared = None
        return TensorSpec(_dtype(attr(node, "dtype").type), shape if declared is None else declared)
    call_dtypes = attr(node, "Tout").list.type
    if output < len(call_dtypes):
        return TensorSpec(_dtype(call_dtypes[output]), shape)
    known = FIRST_OUTPUTS.get(op) if output == 0 else None
    return TensorSpec(_dtype(attr(node, known).type) if isinstance(known, str) else known, shape)


def _dtype(enum: int) -> DType | None:
    """Return the dtype of a type attribute, or None if it is left out or is to be set by a function's caller."""
    return dtypes.from_enum(enum) if enum else None


class OpPort(NamedTuple):
    """One input or output tensor of a node. A list argument of an op has a port for each of its tensors."""

    arg: protos.OpDef.ArgDef
    position: int  # within `arg`, if that is a list
    dtype: DType | None  # None where the node's attributes do not determine it


def op_ports(definition: protos.OpDef, attrs: fn.Attrs, *, outputs: bool) -> list[OpPort]:
    """Return the input or output tensors that an op has with these attributes."""
    found = []
    for arg in definition.output_arg if outputs else definition.input_arg:
        needs_default = any(name and name not in attrs for name in (arg.type_attr, arg.number_attr, arg.type_list_attr))
        arg_attrs = fn.with_defaults(definition, attrs) if needs_default else attrs
        for position, dtype in enumerate(fn.arg_dtypes(arg, arg_attrs)):
            found.append(OpPort(arg, position, dtype))
    return found


class OpCatalog:
    """The definitions of the ops that a graph may use: its own functions first, then whatever `lookup` knows.

    Calling a catalog returns a definition, so it can serve as an `OpLookup`. `lookup` is called only when needed, as
    that may start the worker. `functions` is not copied, so functions that are added to it later are seen.
    """

    def __init__(self, lookup: fn.OpLookup, functions: Mapping[str, protos.FunctionDef] | None = None) -> None:
        self._lookup = lookup
        self.functions = {} if functions is None else functions

    def __call__(self, op: str) -> protos.OpDef | None:
        if op in self.functions:
            return self.functions[op].signature
        return opaque.module_op_definition(op) if opaque.is_module_op(op) else self._lookup(op)

    def attrs(self, node: protos.NodeDef) -> dict[str, protos.AttrValue]:
        """Return the node's attributes, with defaults for those that it leaves out."""
        definition = self(node.op)
        return dict(node.attr) if definition is None else fn.with_defaults(definition, node.attr)

    def inputs(self, node: protos.NodeDef) -> list[OpPort]:
        """Return the node's data inputs, or [] for an unknown op."""
        definition = self(node.op)
        return [] if definition is None else op_ports(definition, node.attr, outputs=False)

    def outputs(self, node: protos.NodeDef) -> list[OpPort]:
        """Return the node's outputs, or [] for an unknown op."""
        definition = self(node.op)
        return [] if definition is None else op_ports(definition, node.attr, outputs=True)

    def output_dtypes(self, node: protos.NodeDef) -> list[DType | None]:
        """Return the dtype of each of the node's outputs, or [] for an unknown op."""
        return [port.dtype for port in self.outputs(node)]

    def dtype(self, node: protos.NodeDef, output: int = 0) -> DType | None:
        """Return the dtype of one output, or None if the op is unknown or has no such output."""
        found = self.outputs(node)
        return found[output].dtype if 0 <= output < len(found) else None

    def spec(self, node: protos.NodeDef, output: int = 0, producer: int = 1000) -> TensorSpec:
        """Return `declared_spec`, taking the dtype from the op's definition if the node alone does not show it."""
        spec = declared_spec(node, output, producer)
        return spec if spec.dtype else TensorSpec(self.dtype(node, output), spec.shape)
