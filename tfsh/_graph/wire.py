"""The protobuf wire format, for the few places that must look at bytes without parsing them."""

from __future__ import annotations

from collections.abc import Iterator
from mmap import mmap

Buffer = bytes | mmap
VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5


class Malformed(ValueError):
    """The bytes are not a protobuf message."""


class CutOff(Malformed):
    """A field runs past the end."""


def read_varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    value = shift = 0
    while at < end:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
        if shift > 63:
            raise Malformed("a number is too long")
    raise CutOff("it ends in the middle of a number")


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def sized(number: int, content: bytes) -> bytes:
    """`content` as field `number` of a message."""
    return varint(number << 3 | SIZED) + varint(len(content)) + content


def fields(
    data: Buffer, at: int = 0, end: int | None = None, *, clip: bool = False
) -> Iterator[tuple[int, int, int, int, int]]:
    """For each field: its number, its wire type, and where it starts, its content starts and it ends.

    With `clip`, a field that runs past the end is shortened instead of refused.
    """
    end = len(data) if end is None else end
    while at < end:
        tag, content = read_varint(data, at, end)
        kind = tag & 7
        if tag < 8:
            raise Malformed("field number 0")
        if kind == SIZED:
            size, content = read_varint(data, content, end)
            stop = content + size
        elif kind == VARINT:
            stop = read_varint(data, content, end)[1]
        elif kind in (FIXED64, FIXED32):
            stop = content + (8 if kind == FIXED64 else 4)
        else:
            raise Malformed(f"wire type {kind}")
        if stop > end and not clip:
            raise CutOff(f"at least {stop - end:,} more bytes should follow")
        yield tag >> 3, kind, at, content, min(stop, end)
        at = stop
