"""Send and receive messages between tfsh and its worker, over a socket pair that only those two hold.

A frame is its length, then `(payload, tensors)` in marshal form: both ends run the same interpreter. A tensor is
`(dtype, shape, data)`, where data is bytes, strings (listed or packed), None if opaque, or the size of a buffer after
the frame. That way, large buffers move directly between an array and a TF_Tensor. The parent sends the cells of packed
strings as such a buffer too.
"""

from __future__ import annotations

import marshal
import os
import sys

TYPE_CHECKING = False  # the worker starts faster without the typing module
if TYPE_CHECKING:
    from typing import Any

INLINE_BYTES = 1 << 15
TSTRING_BYTES = 24  # sizeof(TF_TString)
_MANY_STRINGS = 64


def should_pack_strings(strings: int) -> bool:
    """Return whether this many strings are sent as one buffer of TF_TStrings, which saves a C API call for each."""
    return strings >= _MANY_STRINGS and sys.byteorder == "little"


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    """Write all of `data`, continuing after partial writes."""
    written = os.write(descriptor, data)
    if written < len(data):
        rest = memoryview(data)[written:]
        while rest:
            rest = rest[os.write(descriptor, rest[: 1 << 30]) :]


def read_into(descriptor: int, buffer: memoryview) -> None:
    """Fill `buffer` completely. Raise EOFError if the other end closes first."""
    while buffer:
        count = os.readv(descriptor, [buffer[: 1 << 30]])
        if not count:
            raise EOFError
        buffer = buffer[count:]


def _read(descriptor: int, size: int) -> bytes | bytearray:
    """Read exactly `size` bytes."""
    start = os.read(descriptor, min(size, 1 << 16))
    if len(start) == size:
        return start
    data = bytearray(size)
    data[: len(start)] = start
    read_into(descriptor, memoryview(data)[len(start) :])
    return data


def send(descriptor: int, payload: object, tensors: list[Any] | None) -> None:
    """Write one frame. The caller writes any large tensor buffers after it."""
    data = marshal.dumps((payload, tensors))  # type: ignore[arg-type]
    write_all(descriptor, len(data).to_bytes(8, "little") + data)


def receive(descriptor: int) -> Any:
    """Read one frame, and return its payload and tensors."""
    return marshal.loads(_read(descriptor, int.from_bytes(_read(descriptor, 8), "little")))
