"""TensorFlow's element types, and what is known of a tensor before it has a value."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict

from tfsh._errors import InputError, unknown

if TYPE_CHECKING:
    from tfsh._graph import protos

Kind = Literal["bool", "int", "float", "complex", "string", "opaque"]
Shape = tuple[int | None, ...]
MAX_RANK = 32  # numpy 1's limit; the library aborts at 255
_REF = 100


class DType(NamedTuple):
    enum: int
    name: str  # TensorFlow's Python name
    kind: Kind
    size: int  # bytes an element in the C API; 0 where that varies
    storage: str  # the numpy dtype that holds it; ml_dtypes has the ones that numpy lacks

    def __str__(self) -> str:
        return self.name


def _plain(enum: int, name: str, kind: Kind, size: int) -> DType:
    return DType(enum, name, kind, size, name)


ALL = (
    FLOAT32 := _plain(1, "float32", "float", 4),
    FLOAT64 := _plain(2, "float64", "float", 8),
    INT32 := _plain(3, "int32", "int", 4),
    UINT8 := _plain(4, "uint8", "int", 1),
    _plain(5, "int16", "int", 2),
    _plain(6, "int8", "int", 1),
    STRING := DType(7, "string", "string", 0, "object"),
    _plain(8, "complex64", "complex", 8),
    INT64 := _plain(9, "int64", "int", 8),
    BOOL := _plain(10, "bool", "bool", 1),
    DType(11, "qint8", "int", 1, "int8"),
    DType(12, "quint8", "int", 1, "uint8"),
    DType(13, "qint32", "int", 4, "int32"),
    _plain(14, "bfloat16", "float", 2),
    DType(15, "qint16", "int", 2, "int16"),
    DType(16, "quint16", "int", 2, "uint16"),
    _plain(17, "uint16", "int", 2),
    _plain(18, "complex128", "complex", 16),
    _plain(19, "float16", "float", 2),
    RESOURCE := DType(20, "resource", "opaque", 0, "object"),
    VARIANT := DType(21, "variant", "opaque", 0, "object"),
    _plain(22, "uint32", "int", 4),
    _plain(23, "uint64", "int", 8),
    _plain(24, "float8_e5m2", "float", 1),
    _plain(25, "float8_e4m3fn", "float", 1),
    _plain(26, "float8_e4m3fnuz", "float", 1),
    _plain(27, "float8_e4m3b11fnuz", "float", 1),
    _plain(28, "float8_e5m2fnuz", "float", 1),
    _plain(29, "int4", "int", 1),
    _plain(30, "uint4", "int", 1),
    _plain(31, "int2", "int", 1),
    _plain(32, "uint2", "int", 1),
    _plain(33, "float4_e2m1fn", "float", 1),
)
_BY_ENUM = {dtype.enum: dtype for dtype in ALL}
BY_NAME = {dtype.name: dtype for dtype in ALL}
_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32", "str": "string"}


def from_enum(enum: int) -> DType:
    """The dtype of a DataType value. A reference type gives the type that it refers to."""
    return _BY_ENUM.get(enum - _REF if is_ref(enum) else enum) or DType(enum, f"dtype{enum}", "opaque", 0, "object")


def is_ref(enum: int) -> bool:
    return enum > _REF


def lookup(name: str) -> DType | None:
    """The dtype that a user means by 'float32', 'half', 'tf.int64' or 'DT_FLOAT'."""
    name = name.lower().removeprefix("dt_").removeprefix("tf.").removeprefix("np.")
    return BY_NAME.get(_ALIASES.get(name, name))


def from_name(name: str) -> DType:
    dtype = lookup(name)
    if dtype is None:
        raise unknown("dtype", name, BY_NAME)
    return dtype


def shape_of(proto: protos.TensorShapeProto) -> Shape | None:
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def shape_text(shape: Sequence[int | None] | None) -> str:
    """'[?,3]'; '[]' for a scalar and '[...]' for an unknown rank."""
    return "[...]" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"


def parse_shape(text: str) -> Shape | None:
    """The shape that a user means by '2,3', '[?,3]' or '2x3'; '[]' is a scalar and '...' an unknown rank."""
    inner = text.strip().strip("[]()").strip()
    if inner in ("...", "unknown"):
        return None
    sizes = [size for size in re.split(r"[\s,x]+", inner) if size]
    if len(sizes) > MAX_RANK or not all(re.fullmatch(r"\d{1,12}|\?|-1|None|null", size) for size in sizes):
        raise InputError(f"{text[:80]!r} is not a shape", "write it like [2,3] or [?,224,224,3]; [] is a scalar")
    return tuple(int(size) if size.isdecimal() else None for size in sizes)


class SpecDocument(TypedDict):
    """None stands for what is not known: the dtype, the rank or one size."""

    dtype: str | None
    shape: list[int | None] | None


class Spec(NamedTuple):
    """A tensor's dtype and shape, as far as they are known."""

    dtype: DType | None = None
    shape: Shape | None = None

    def __str__(self) -> str:
        return f"{self.dtype or '?'}{shape_text(self.shape)}"

    def admits(self, shape: Sequence[int | None]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            a is None or a == b for a, b in zip(self.shape, shape, strict=True)
        )

    def document(self) -> SpecDocument:
        return {"dtype": self.dtype and self.dtype.name, "shape": None if self.shape is None else list(self.shape)}


def element_count(spec: Spec) -> int:
    """It is 0 where a size or the rank is not known."""
    return 0 if spec.shape is None else math.prod(size or 0 for size in spec.shape)
