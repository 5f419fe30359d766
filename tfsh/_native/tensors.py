"""TF_Tensors to and from a channel. Each has memory of its own: a shared buffer would outlive the call."""

from __future__ import annotations

from _collections import deque  # type: ignore[import-not-found]
from itertools import compress

from tfsh import _channel
from tfsh._channel import CELL
from tfsh._native.api import Failure, ffi, lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    Packed = tuple[bytes, list[int], list[bytes]]  # ready TF_TStrings, the places of the long ones, and those

STRING, RESOURCE, VARIANT = 7, 20, 21
_LARGE = 64 << 20
_LOOKS = 4  # how many tensors that are still in use one sweep passes over

# The library frees a fed tensor's strings only if ours is the last reference to go. So we keep ours until it is.
lent: Any = deque()


def own(tensor: Any) -> Any:
    return ffi.gc(tensor, lib.TF_DeleteTensor)


def _delete_strings(tensor: Any) -> bool:
    """Delete a string tensor, or lend it if the library still has it, as in a queue. Returns whether it is gone."""
    if lib.TF_TensorMaybeMove(tensor):
        lib.TF_DeleteTensor(tensor)
        return True
    lent.append(tensor)
    return False


def sweep() -> None:
    """Delete lent tensors that the library has let go. It takes time for those, and little for the rest."""
    for _ in range(min(_LOOKS, len(lent))):
        try:
            while _delete_strings(lent.popleft()):
                pass
        except IndexError:
            return


def _allocate(dtype: int, shape: tuple[int, ...], size: int) -> Any:
    tensor = lib.TF_AllocateTensor(dtype, shape, len(shape), size)
    if not tensor or (size and not lib.TF_TensorData(tensor)):
        raise Failure("RESOURCE_EXHAUSTED", f"cannot allocate a tensor of {size:,} bytes")
    return ffi.gc(tensor, _delete_strings) if dtype == STRING and size else own(tensor)


def _map(dtype: int, shape: tuple[int, ...], size: int) -> Any:
    """Memory that goes back to the system with the tensor. With oneDNN on, TF_AllocateTensor's never does."""
    import mmap

    libc, access = ffi.dlopen(None), mmap.PROT_READ | mmap.PROT_WRITE
    data = libc.mmap(ffi.NULL, size, access, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if data == ffi.cast("void*", -1):
        raise Failure("RESOURCE_EXHAUSTED", f"cannot allocate a tensor of {size:,} bytes")
    # munmap ignores the third argument. A Python callback would make the library's threads wait for the GIL.
    unmap = ffi.cast("void(*)(void*, size_t, void*)", libc.munmap)
    return own(lib.TF_NewTensor(dtype, shape, len(shape), data, size, unmap, ffi.NULL))


def _memory(tensor: Any, size: int) -> memoryview:
    return memoryview(ffi.buffer(lib.TF_TensorData(tensor), size))


def make(dtype: int, shape: tuple[int, ...], data: bytes | list[bytes] | Packed) -> Any:
    if isinstance(data, bytes):
        tensor = _allocate(dtype, shape, len(data))
        if data:
            ffi.memmove(lib.TF_TensorData(tensor), data, len(data))
        return tensor
    # An empty string's cell is all zeros.
    cells, places, long = data if isinstance(data, tuple) else (bytes(len(data) * CELL), range(len(data)), data)
    tensor = make(dtype, shape, cells)
    # The tensor owns the copies from here on: TF_StringDealloc would empty an element that waits in a queue.
    deque(map(lib.TF_StringCopy, _strings(tensor, places), long, map(len, long)), maxlen=0)
    return tensor


def _strings(tensor: Any, places: Sequence[int]) -> Iterator[Any]:
    """Pointers to some of a tensor's TF_TStrings. Loops over them are maps, so that no Python runs for each."""
    return map(ffi.cast("TF_TString*", lib.TF_TensorData(tensor)).__add__, places)


def read_strings(tensor: Any, places: Sequence[int]) -> list[bytes]:
    starts = map(lib.TF_StringGetDataPointer, _strings(tensor, places))
    return list(map(ffi.unpack, starts, map(lib.TF_StringGetSize, _strings(tensor, places))))


def _packed(tensor: Any, count: int) -> Packed:
    """A short string is in its cell. The two low bits of a cell's first byte are set if the string is elsewhere."""
    cells = bytes(_memory(tensor, count * CELL))
    places = list(compress(range(count), map((3).__and__, cells[::CELL])))
    return cells, places, read_strings(tensor, places)


def shape_of(tensor: Any) -> tuple[int, ...]:
    return tuple([lib.TF_Dim(tensor, at) for at in range(lib.TF_NumDims(tensor))])


def _describe(tensor: Any) -> tuple[int, tuple[int, ...], Any]:
    """The dtype, shape and data. The data of a large tensor of numbers is only its size, and is sent afterwards."""
    dtype, shape = lib.TF_TensorType(tensor), shape_of(tensor)
    if dtype in (RESOURCE, VARIANT):
        return dtype, shape, None
    if dtype == STRING:
        count = lib.TF_TensorElementCount(tensor)
        return dtype, shape, _packed(tensor, count) if _channel.packs(count) else read_strings(tensor, range(count))
    size = lib.TF_TensorByteSize(tensor)
    return dtype, shape, size if size > _channel.INLINE_BYTES else ffi.buffer(lib.TF_TensorData(tensor), size)[:]


def receive(channel: int, described: list[Any]) -> list[Any]:
    tensors = []
    for dtype, shape, data in described:
        if isinstance(data, int):
            tensors.append((_map if data >= _LARGE else _allocate)(dtype, shape, data))
            _channel.read_into(channel, _memory(tensors[-1], data))
        else:
            tensors.append(make(dtype, shape, data))
    return tensors


def send(channel: int, payload: object, tensors: list[Any]) -> None:
    described = [_describe(tensor) for tensor in tensors]
    _channel.send(channel, payload, described)
    for tensor, (_, _, data) in zip(tensors, described, strict=True):
        if isinstance(data, int):
            _channel.write_all(channel, _memory(tensor, data))
