"""The little that a Python kernel needs from an OpDef and a NodeDef. The worker has no protobuf package."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Fields = dict[int, list[Any]]
_FIELD_OF_KIND = {"string": 2, "int": 3, "float": 4, "bool": 5, "type": 6, "shape": 7}  # in AttrValue and its list


class Arg(NamedTuple):
    name: str
    length: str  # for a list of tensors, the attribute that holds their number or their types


class Definition(NamedTuple):
    name: str
    inputs: list[Arg]
    outputs: list[Arg]
    attrs: dict[str, tuple[str, bytes]]  # the kind and the default


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value - (value >> 63 << 64), at


def _packed(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = _varint(data, at)
        yield value


def fields(data: bytes) -> Fields:
    """The values of each field of a message: integers for varints, and bytes for the rest."""
    found: Fields = {}
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        value: Any
        value, at = _varint(data, at) if tag & 7 in (0, 2) else (4 if tag & 7 == 5 else 8, at)
        if tag & 7:
            value, at = data[at : at + value], at + value
        found.setdefault(tag >> 3, []).append(value)
    return found


def _last(message: Fields, number: int, default: Any = b"") -> Any:
    return message.get(number, [default])[-1]


def by_op(listing: bytes) -> dict[str, list[bytes]]:
    """The entries of an OpList or a KernelList, each of which starts with the name of its op."""
    found: dict[str, list[bytes]] = {}
    for entry in fields(listing).get(1, ()):
        size, at = _varint(entry, 1)
        found.setdefault(entry[at : at + size].decode(), []).append(entry)
    return found


def device_of(kernel_def: bytes) -> str:
    return str(_last(fields(kernel_def), 2), "utf-8")


def definition(op_def: bytes) -> Definition:
    op = fields(op_def)
    inputs, outputs = (
        [Arg(_last(arg, 1).decode(), (_last(arg, 5) or _last(arg, 6)).decode()) for arg in map(fields, op.get(at, ()))]
        for at in (2, 3)
    )
    attrs = {_last(attr, 1).decode(): (_last(attr, 2).decode(), _last(attr, 3)) for attr in map(fields, op.get(4, ()))}
    return Definition(_last(op, 1).decode(), inputs, outputs, attrs)


def attr_values(node_def: bytes, op: Definition, dtype_of: Mapping[int, Any]) -> dict[str, Any]:
    """The node's attributes as Python values, but for those that hold tensors or functions."""
    given = {_last(entry, 1).decode(): _last(entry, 2) for entry in map(fields, fields(node_def).get(5, ()))}
    values = {}
    for name, (declared, default) in op.attrs.items():
        kind, value = declared.removeprefix("list(").removesuffix(")"), fields(given.get(name, default))
        if kind in _FIELD_OF_KIND:
            holder = value if kind == declared else fields(_last(value, 1))
            items = [item for raw in holder.get(_FIELD_OF_KIND[kind], ()) for item in _items(kind, raw, dtype_of)]
            values[name] = items[-1] if kind == declared else items
    return values


def _items(kind: str, raw: Any, dtype_of: Mapping[int, Any]) -> list[Any]:
    if kind == "string":
        return [raw]
    if kind == "float":
        return list(struct.unpack(f"<{len(raw) // 4}f", raw))
    if kind == "shape":
        shape = fields(raw)
        sizes = [_last(fields(dim), 1, 0) for dim in shape.get(2, ())]
        return [None if _last(shape, 3, 0) else tuple(None if size < 0 else size for size in sizes)]
    numbers = [raw] if isinstance(raw, int) else _packed(raw)
    return [dtype_of[each] if kind == "type" else bool(each) if kind == "bool" else each for each in numbers]
