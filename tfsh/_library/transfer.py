"""Tensors to and from a channel."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfsh import _channel
from tfsh._errors import InputError, StatusError
from tfsh._graph import dtypes
from tfsh._library.strings import pack_strings, unpack_strings
from tfsh._values.tensor import Array, Tensor, numpy_dtype

_PIECE = 1 << 24


def describe(tensors: Sequence[Tensor]) -> list[Any]:
    described = []
    for tensor in tensors:
        dtype, array = tensor.dtype, tensor.array
        if dtype.kind == "opaque":
            raise InputError(f"a {dtype} tensor is opaque: it can be fetched, but not fed")
        if dtype.kind == "string":
            data: object = pack_strings(array) if _channel.packs(array.size) else array.ravel().tolist()
        else:
            data = array.nbytes if array.nbytes > _channel.INLINE_BYTES else array.tobytes()
        described.append((dtype.enum, array.shape, data))
    return described


def send_large(channel: int, tensors: Sequence[Tensor], described: list[Any]) -> None:
    for tensor, (_, _, data) in zip(tensors, described, strict=True):
        if isinstance(data, int):
            content, mapping = _bytes_of(np.ascontiguousarray(tensor.array)), tensor.mapping
            for start in range(0, data, _PIECE):
                _channel.write_all(channel, content[start : start + _PIECE])
                if mapping is not None:  # the pages sent would otherwise count as our memory
                    mapping.madvise(mmap.MADV_DONTNEED)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def receive(channel: int, described: list[Any]) -> list[Tensor]:
    tensors = []
    for enum, shape, data in described:
        dtype = dtypes.from_enum(enum)
        try:
            if isinstance(data, bytes):
                array = np.ndarray(shape, numpy_dtype(dtype), bytearray(data))
            else:
                array = np.empty(shape, numpy_dtype(dtype))
        except (ValueError, MemoryError) as error:
            message = f"cannot hold a result of {dtypes.Spec(dtype, shape)}: {error}"
            raise StatusError(message, code="RESOURCE_EXHAUSTED") from None
        if isinstance(data, int):
            _channel.read_into(channel, _bytes_of(array))
        elif isinstance(data, list):
            array.reshape(-1)[:] = data
        elif isinstance(data, tuple):
            unpack_strings(array.reshape(-1), *data)
        tensors.append(Tensor(dtype, array))
    return tensors
