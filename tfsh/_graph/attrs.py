"""Attributes of nodes: read them, show them, and make nodes of our own."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import Message

from tfsh._graph import dtypes, protos
from tfsh._graph.dtypes import DType, Shape, Spec
from tfsh._graph.graph import PLACEHOLDERS
from tfsh._text import json_string

_LIST_FIELDS = ("s", "i", "f", "b", "type", "shape", "tensor", "func")


def attr(node: protos.NodeDef | protos.FunctionDef, name: str) -> protos.AttrValue:
    """The attribute, or an empty one. Indexing `node.attr` would add it to the node."""
    return node.attr[name] if name in node.attr else protos.AttrValue()


def text_attr(node: protos.NodeDef, name: str) -> str:
    return attr(node, name).s.decode(errors="replace")


def integers(constant: protos.NodeDef) -> list[int]:
    """The first values of a constant such as a shape. There are none unless it holds int32 or int64."""
    tensor = attr(constant, "value").tensor
    content = memoryview(tensor.tensor_content[: 8 * dtypes.MAX_RANK])
    if tensor.dtype == dtypes.INT32.enum and len(content) % 4 == 0:
        return list(content.cast("i") or tensor.int_val)[: dtypes.MAX_RANK]
    if tensor.dtype == dtypes.INT64.enum and len(content) % 8 == 0:
        return list(content.cast("q") or tensor.int64_val)[: dtypes.MAX_RANK]
    return []


def declared_spec(node: protos.NodeDef, output: int = 0, producer: int = 1000) -> Spec:
    """What the node itself says about an output. Only the library can infer the rest."""
    attrs = node.attr
    if node.op == "Const":
        tensor = attr(node, "value").tensor
        return Spec(dtypes.from_enum(tensor.dtype), dtypes.shape_of(tensor.tensor_shape))
    if node.op == "VarHandleOp":
        return Spec(dtypes.RESOURCE, ())
    recorded = attr(node, "_output_shapes").list.shape
    shape = dtypes.shape_of(recorded[output]) if output < len(recorded) else None
    if node.op in PLACEHOLDERS or node.op in ("PlaceholderWithDefault", "VariableV2", "Variable"):
        declared = dtypes.shape_of(attrs["shape"].shape) if "shape" in attrs else None
        if declared == () and node.op == "Placeholder" and producer < 22:  # then, [] meant unknown
            declared = None
        return Spec(dtypes.from_enum(attr(node, "dtype").type), shape if declared is None else declared)
    listed = attr(node, "Tout").list.type
    if output < len(listed):
        return Spec(dtypes.from_enum(listed[output]), shape)
    enum = _first_output_type(node) if output == 0 else 0
    return Spec(dtypes.from_enum(enum) if enum else None, shape)


_SAME_TYPE = frozenset(
    """Abs Add AddN AddV2 AvgPool BatchMatMul BatchMatMulV2 BiasAdd ConcatV2 Conv2D DepthwiseConv2dNative Div Elu Exp
    ExpandDims FusedBatchNorm FusedBatchNormV3 Identity Log LogSoftmax MatMul Max MaxPool Maximum Mean Min Minimum Mul
    Neg Pack Pad Pow RealDiv Relu Relu6 Reshape Rsqrt Sigmoid Slice Softmax Softplus Sqrt Square Squeeze StridedSlice
    Sub Sum Tanh Transpose""".split()  # noqa: SIM905
)


_TYPE_ATTRS = {"Cast": "DstT", "ReadVariableOp": "dtype", "GatherV2": "Tparams", "TensorListGetItem": "element_dtype"}
_TESTS = frozenset({"Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual", "LogicalAnd", "LogicalOr"})


def _first_output_type(node: protos.NodeDef) -> int:
    if node.op in _TESTS:
        return dtypes.BOOL.enum
    name = "T" if node.op in _SAME_TYPE else _TYPE_ATTRS.get(node.op)
    return attr(node, name).type if name else 0


def attr_document(value: protos.AttrValue) -> Any:
    """An attribute as JSON-ready data. A tensor is described by dtype and shape."""
    kind = value.WhichOneof("value")
    if kind == "list":
        return [_item_document(field, item) for field in _LIST_FIELDS for item in getattr(value.list, field)]
    return None if kind is None else _item_document(kind, getattr(value, kind))


def attr_text(value: Any) -> str:
    """From `attr_document`."""
    if isinstance(value, list):
        return f"[{', '.join(map(attr_text, value))}]"
    if not isinstance(value, dict):
        return str(value).lower() if isinstance(value, bool) else str(value) or '""'
    if "function" in value:
        attrs = ", ".join(f"{key}={attr_text(each)}" for key, each in value["attrs"].items())
        return str(value["function"]) + (f"[{attrs}]" if attrs else "")
    if "placeholder" in value:
        return f"${value['placeholder']}"
    if "b64" in value:
        return f"base64:{value['b64']}"
    return f"{value.get('dtype', '')}{dtypes.shape_text(value['shape'])}"


def _item_document(kind: str, item: Any) -> Any:
    if kind == "s":
        return json_string(item)
    if kind == "f":
        return _float_document(item)
    if kind == "type":
        return dtypes.from_enum(item).name + ("_ref" if dtypes.is_ref(item) else "")
    if kind == "shape":
        return {"shape": Spec(None, dtypes.shape_of(item)).document()["shape"]}
    if kind == "tensor":
        return Spec(dtypes.from_enum(item.dtype), dtypes.shape_of(item.tensor_shape)).document()
    if kind == "func":
        return {"function": item.name, "attrs": {key: attr_document(item.attr[key]) for key in sorted(item.attr)}}
    return {"placeholder": item} if kind == "placeholder" else item


def _float_document(number: float) -> float | str:
    import struct

    if number - number != 0:
        return "NaN" if number != number else "Infinity" if number > 0 else "-Infinity"
    short = float(f"{number:.7g}")
    return short if abs(short) < 3.4e38 and struct.pack("f", short) == struct.pack("f", number) else number


def shape_proto(shape: Shape | None) -> protos.TensorShapeProto:
    proto = protos.TensorShapeProto(unknown_rank=shape is None)
    for size in shape or ():
        proto.dim.add(size=-1 if size is None else size)
    return proto


def make_attr(value: object) -> protos.AttrValue:
    """From a bool, int, float, str, bytes, DType, shape, tensor or function message, or a list of one of those."""
    if isinstance(value, protos.AttrValue):
        return value
    fields: dict[str, Any] = {}
    if isinstance(value, list):
        for item in value:
            field, content = _attr_field(item)
            fields.setdefault(field, []).append(content)
        return protos.AttrValue(list=protos.AttrValue.ListValue(**fields))
    field, content = _attr_field(value)
    fields[field] = content
    return protos.AttrValue(**fields)


def _attr_field(value: object) -> tuple[str, Any]:
    if isinstance(value, DType):
        return "type", value.enum
    if isinstance(value, str):
        return "s", value.encode(errors="surrogateescape")
    if isinstance(value, Message):
        return {"TensorShapeProto": "shape", "TensorProto": "tensor"}.get(value.DESCRIPTOR.name, "func"), value
    return {bool: "b", int: "i", float: "f", bytes: "s"}[type(value)], value
