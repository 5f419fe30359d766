"""Answer the parent's requests in a worker that runs converted models, whose tensors are numpy arrays."""

from __future__ import annotations

import struct
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple

import numpy as np

from tfsh import _channel
from tfsh._native import timing
from tfsh._native.converted.runtimes import LiteRTSession, OnnxRuntimeSession, RuntimeSession
from tfsh._native.objects import get_object, store_object

_STRING, _VARIANT = 7, 21  # of TensorFlow's DataType enum
_numpy_dtypes: dict[int, str] = {}  # by DataType enum
_enums: dict[str, int] = {}


class ArrayReply(NamedTuple):
    """The result of a request that returns tensors. Anything but an array is sent as an opaque value."""

    arrays: list[Any]


def set_dtypes(numpy_dtypes: dict[int, str]) -> None:
    """Learn the numpy dtype of each DataType enum. This is the parent's first request."""
    _numpy_dtypes.update(numpy_dtypes)
    _enums.update((name, enum) for enum, name in reversed(numpy_dtypes.items()))


def open_session(file_format: str, settings: dict[str, Any]) -> tuple[int, str]:
    """Load a model, and return the session's number and a description of the runtime."""
    session = LiteRTSession(**settings) if file_format == "tflite" else OnnxRuntimeSession(**settings)
    return store_object(session), session.description


def run(number: int, feeds: list[Any]) -> ArrayReply:
    """Run a session once."""
    return ArrayReply(get_object(number).run(feeds))


def inner_tensors(number: int, keys: list[Any]) -> ArrayReply:
    """Return tensors of the last run."""
    return ArrayReply([get_object(number).inner_tensor(key) for key in keys])


def timing_loop(benchmark_number: int, number: int, feeds: list[Any]) -> None:
    """Run one loop of a benchmark, as `timing.loop` does for TensorFlow."""
    session: RuntimeSession = get_object(number)

    def timed_run() -> tuple[int, int]:
        before = perf_counter_ns()
        try:
            session.run(feeds)
        except Exception:
            timing.stop(benchmark_number)
            raise
        return before, perf_counter_ns()

    timing.repeat(get_object(benchmark_number), timed_run)


def answer(channel: int, find_function: Callable[[str], Any]) -> None:
    """Read one request, call its function, and send back the result or the runtime's error."""
    (name, arguments), headers = _channel.receive(channel)
    if headers is not None:
        arguments = (*arguments, [_receive_array(channel, *header) for header in headers])
    try:
        result = find_function(name)(*arguments)
    except MemoryError:
        return _channel.send(channel, ("failed", ("RESOURCE_EXHAUSTED", "out of memory")), None)
    except Exception as error:  # the runtimes raise many types, and give no status code
        code = "FAILED_PRECONDITION" if name.endswith("open_session") else "INVALID_ARGUMENT"
        return _channel.send(channel, ("failed", (code, str(error) or type(error).__name__)), None)
    if isinstance(result, ArrayReply):
        _send_arrays(channel, result.arrays)
    else:
        _channel.send(channel, ("ok", result), None)


def _receive_array(channel: int, enum: int, shape: tuple[int, ...], data: Any) -> Any:
    array = np.empty(shape, _numpy_dtypes[enum])
    flat = array.reshape(-1)
    if isinstance(data, int):
        _channel.read_into(channel, flat.view(np.uint8).data)
    elif isinstance(data, bytes):
        flat[:] = np.frombuffer(data, array.dtype)
    elif isinstance(data, list):
        flat[:] = data
    else:
        flat[:] = _receive_packed_strings(channel, *data)
    return array


def _receive_packed_strings(channel: int, size: int, long_indices: list[int], long_values: list[bytes]) -> list[bytes]:
    """Read `size` bytes of TF_TString structs, and decode them. Each starts with its size, shifted left by 2."""
    packed = bytearray(size)
    _channel.read_into(channel, memoryview(packed))
    cells = struct.iter_unpack(f"B{_channel.TSTRING_BYTES - 1}s", packed)
    strings = [content[: first_byte >> 2] for first_byte, content in cells]
    for index, value in zip(long_indices, long_values, strict=True):
        strings[index] = value
    return strings


def _send_arrays(channel: int, arrays: list[Any]) -> None:
    headers = [_header(array) for array in arrays]
    _channel.send(channel, ("ok", None), headers)
    for array, (_, _, data) in zip(arrays, headers, strict=True):
        if isinstance(data, int):
            _channel.write_all(channel, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _header(array: Any) -> tuple[int, tuple[int, ...], Any]:
    if not isinstance(array, np.ndarray) or (array.dtype.kind not in "SU" and array.dtype.name not in _enums):
        return _VARIANT, (), None
    if array.dtype.kind in "OSU":
        return _STRING, array.shape, [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
    is_large = array.nbytes > _channel.INLINE_BYTES
    return _enums[array.dtype.name], array.shape, array.nbytes if is_large else array.tobytes()
