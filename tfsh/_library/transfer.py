"""Send tensors to the worker and receive them from it. This is the parent process's end of the wire format."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from tfsh import _channel
from tfsh._errors import InputError, StatusError
from tfsh._graph import dtypes
from tfsh._values.packed_strings import pack_strings, unpack_strings
from tfsh._values.tensor import Array, Tensor, numpy_dtype

_CHUNK_BYTES = 1 << 24


def describe(tensors: Sequence[Tensor]) -> tuple[list[Any], list[Tensor]]:
    """Return a (dtype, shape, data) header for each tensor, and the buffers that `send_large` must send afterwards.

    Small tensors have their values in `data`. For a large one it is the byte count of its buffer.
    """
    headers, buffers = [], []
    for tensor in tensors:
        dtype, shape = tensor.dtype, tensor.shape
        data: object
        if dtype.kind == "opaque":
            raise InputError(f"a {dtype} tensor is opaque: it can be fetched, but not fed")
        if dtype.kind == "string" and _channel.should_pack_strings(prod(shape)):
            cells, long_indices, long_values = pack_strings(tensor)
            data = cells.nbytes, long_indices, long_values
            buffers.append(Tensor(dtypes.UINT8, cells))
        elif dtype.kind == "string":
            data = tensor.array.ravel().tolist()
        elif tensor.array.nbytes > _channel.INLINE_BYTES:
            data = tensor.array.nbytes
            buffers.append(tensor)
        else:
            data = tensor.array.tobytes()
        headers.append((dtype.enum, shape, data))
    return headers, buffers


def send_large(channel: int, buffers: Sequence[Tensor]) -> None:
    """Write the bytes of the buffers that `describe` left out of the headers."""
    for tensor in buffers:
        content, mapping = _bytes_of(np.ascontiguousarray(tensor.array)), tensor.mapping
        for start in range(0, len(content), _CHUNK_BYTES):
            _channel.write_all(channel, content[start : start + _CHUNK_BYTES])
            if mapping is not None:  # the pages sent would otherwise count as our memory
                mapping.madvise(mmap.MADV_DONTNEED)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def receive(channel: int, headers: list[Any]) -> list[Tensor]:
    """Build tensors from the headers in an answer, reading the bytes of large ones from the channel."""
    tensors = []
    for enum, shape, data in headers:
        dtype = dtypes.from_enum(enum)
        try:
            if isinstance(data, bytes):
                array = np.ndarray(shape, numpy_dtype(dtype), bytearray(data))
            else:
                array = np.empty(shape, numpy_dtype(dtype))
        except (ValueError, MemoryError) as error:
            message = f"cannot hold a result of {dtypes.TensorSpec(dtype, shape)}: {error}"
            raise StatusError(message, code="RESOURCE_EXHAUSTED") from None
        if isinstance(data, int):
            _channel.read_into(channel, _bytes_of(array))
        elif isinstance(data, list):
            array.reshape(-1)[:] = data
        elif isinstance(data, tuple):
            unpack_strings(array.reshape(-1), *data)
        tensors.append(Tensor(dtype, array))
    return tensors
