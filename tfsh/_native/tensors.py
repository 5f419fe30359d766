"""Create TF_Tensors, and move them over a channel to and from the parent.

Each tensor owns its memory, since the library may keep it after the call that it was sent for. A "cell" is the
fixed-size TF_TString struct of one string element. Short strings are stored in the cell, and long ones on the heap.
"""

from __future__ import annotations

from _collections import deque  # type: ignore[import-not-found]
from itertools import compress

from tfsh import _channel
from tfsh._channel import TSTRING_BYTES
from tfsh._native.api import StatusFailure, ffi, lib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    PackedStrings = tuple[bytes, list[int], list[bytes]]  # all cells, the indices of the long strings, and their bytes

STRING, RESOURCE, VARIANT = 7, 20, 21
_MMAP_BYTES = 64 << 20  # bytes from which a received tensor gets its memory from mmap
_MAX_SKIPPED = 4  # a sweep stops after this many tensors that are still in use

# String tensors that the library still refers to, as when they wait in a queue. It frees a fed tensor's strings only
# if our reference is the last to go, so we keep ours here until it is the only one.
pending_deletes: Any = deque()


def own_tensor(tensor: Any) -> Any:
    """Take ownership of a TF_Tensor*, so that it is deleted with the Python object that is returned."""
    return ffi.gc(tensor, lib.TF_DeleteTensor)


def _delete_string_tensor(tensor: Any) -> bool:
    """Delete a string tensor, or postpone that if the library still uses it. Return whether it was deleted."""
    if lib.TF_TensorMaybeMove(tensor):
        lib.TF_DeleteTensor(tensor)
        return True
    pending_deletes.append(tensor)
    return False


def sweep() -> None:
    """Delete the postponed string tensors that the library has released. Only a few of the others are looked at."""
    for _ in range(min(_MAX_SKIPPED, len(pending_deletes))):
        try:
            while _delete_string_tensor(pending_deletes.popleft()):
                pass
        except IndexError:
            return


def _allocate(dtype: int, shape: tuple[int, ...], size: int) -> Any:
    tensor = lib.TF_AllocateTensor(dtype, shape, len(shape), size)
    if not tensor or (size and not lib.TF_TensorData(tensor)):
        raise StatusFailure("RESOURCE_EXHAUSTED", f"cannot allocate a tensor of {size:,} bytes")
    return ffi.gc(tensor, _delete_string_tensor) if dtype == STRING and size else own_tensor(tensor)


def _allocate_mapped(dtype: int, shape: tuple[int, ...], size: int) -> Any:
    """Allocate a tensor with mmap, so that its memory goes back to the system when it is deleted.

    With oneDNN on, the memory of TF_AllocateTensor never does.
    """
    import mmap

    libc, access = ffi.dlopen(None), mmap.PROT_READ | mmap.PROT_WRITE
    data = libc.mmap(ffi.NULL, size, access, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    if data == ffi.cast("void*", -1):
        raise StatusFailure("RESOURCE_EXHAUSTED", f"cannot allocate a tensor of {size:,} bytes")
    # munmap ignores the third argument. A Python callback would make the library's threads wait for the GIL.
    unmap = ffi.cast("void(*)(void*, size_t, void*)", libc.munmap)
    return own_tensor(lib.TF_NewTensor(dtype, shape, len(shape), data, size, unmap, ffi.NULL))


def _memory(tensor: Any, size: int) -> memoryview:
    return memoryview(ffi.buffer(lib.TF_TensorData(tensor), size))


def make_tensor(dtype: int, shape: tuple[int, ...], data: bytes | list[bytes]) -> Any:
    """Create a TF_Tensor from raw bytes, or from a list of strings."""
    if isinstance(data, bytes):
        tensor = _allocate(dtype, shape, len(data))
        if data:
            ffi.memmove(lib.TF_TensorData(tensor), data, len(data))
        return tensor
    tensor = make_tensor(dtype, shape, bytes(len(data) * TSTRING_BYTES))  # an empty string's cell is all zeros
    _write_strings(tensor, range(len(data)), data)
    return tensor


def _write_strings(tensor: Any, indices: Sequence[int], strings: list[bytes]) -> None:
    """Copy strings into the empty cells at `indices`."""
    # The tensor owns the copies from here on: TF_StringDealloc would empty an element that waits in a queue.
    deque(map(lib.TF_StringCopy, _cell_pointers(tensor, indices), strings, map(len, strings)), maxlen=0)


def _cell_pointers(tensor: Any, indices: Sequence[int]) -> Iterator[Any]:
    """Yield pointers to the cells at `indices`. Callers loop with `map`, so that no Python code runs per string."""
    return map(ffi.cast("TF_TString*", lib.TF_TensorData(tensor)).__add__, indices)


def read_strings(tensor: Any, indices: Sequence[int]) -> list[bytes]:
    """Return the elements of a string tensor at the given flat indices."""
    starts = map(lib.TF_StringGetDataPointer, _cell_pointers(tensor, indices))
    return list(map(ffi.unpack, starts, map(lib.TF_StringGetSize, _cell_pointers(tensor, indices))))


def _pack_strings(tensor: Any, count: int) -> PackedStrings:
    """Return a string tensor's cells as one block, and separately the strings that are not stored in their cells.

    The two low bits of a cell's first byte are zero only if the string is in the cell.
    """
    cells = bytes(_memory(tensor, count * TSTRING_BYTES))
    indices = list(compress(range(count), map((3).__and__, cells[::TSTRING_BYTES])))
    return cells, indices, read_strings(tensor, indices)


def shape_of(tensor: Any) -> tuple[int, ...]:
    """Return the shape of a TF_Tensor."""
    return tuple([lib.TF_Dim(tensor, at) for at in range(lib.TF_NumDims(tensor))])


def _describe(tensor: Any) -> tuple[int, tuple[int, ...], Any]:
    """Return a tensor's dtype, shape and data, for sending.

    For a large numeric tensor the data is only its size in bytes, and the bytes follow the message.
    """
    dtype, shape = lib.TF_TensorType(tensor), shape_of(tensor)
    if dtype in (RESOURCE, VARIANT):
        return dtype, shape, None
    if dtype == STRING:
        count = lib.TF_TensorElementCount(tensor)
        return (
            dtype,
            shape,
            _pack_strings(tensor, count) if _channel.should_pack_strings(count) else read_strings(tensor, range(count)),
        )
    size = lib.TF_TensorByteSize(tensor)
    return dtype, shape, size if size > _channel.INLINE_BYTES else ffi.buffer(lib.TF_TensorData(tensor), size)[:]


def receive(channel: int, described: list[Any]) -> list[Any]:
    """Create the tensors that a message describes, reading the bytes of the large ones from the channel."""
    tensors = []
    for dtype, shape, data in described:
        if isinstance(data, int):
            allocate = _allocate_mapped if data >= _MMAP_BYTES else _allocate
            tensors.append(allocate(dtype, shape, data))
            _channel.read_into(channel, _memory(tensors[-1], data))
        elif isinstance(data, tuple):
            size, long_indices, long_strings = data
            tensors.append(_allocate(dtype, shape, size))
            _channel.read_into(channel, _memory(tensors[-1], size))
            _write_strings(tensors[-1], long_indices, long_strings)
        else:
            tensors.append(make_tensor(dtype, shape, data))
    return tensors


def send(channel: int, payload: object, tensors: list[Any]) -> None:
    """Send a message with tensors. The bytes of large ones are written straight from the tensor's memory."""
    described = [_describe(tensor) for tensor in tensors]
    _channel.send(channel, payload, described)
    for tensor, (_, _, data) in zip(tensors, described, strict=True):
        if isinstance(data, int):
            _channel.write_all(channel, _memory(tensor, data))
