"""Strings in TensorFlow's own memory layout, in which many can be moved without a Python object for each.

A "cell" is the little-endian TF_TString struct of one short string: a byte with its length shifted left by 2, then its
bytes, then zeros.
"""

from __future__ import annotations

import struct
from functools import cached_property
from operator import methodcaller

import numpy as np

from tfsh._channel import TSTRING_BYTES
from tfsh._graph.dtypes import STRING
from tfsh._values.tensor import Array, Tensor

MAX_PACKED_LENGTH = 22  # the bytes of a string that fit in its cell
_CELL = np.dtype((np.void, TSTRING_BYTES))
_MASK_BY_LENGTH = np.tri(TSTRING_BYTES, dtype=np.uint8) * 0xFF  # row n keeps the first byte, and the n after it
_STRINGS_PER_BATCH = 4096


class PackedStringTensor(Tensor):
    """A tensor of short strings, held as an array of cells. `array` is made only when something asks for it."""

    def __init__(self, cells: Array) -> None:
        self.dtype = STRING
        self.cells = cells

    @cached_property
    def array(self) -> Array:  # type: ignore[override]
        """The strings as bytes objects."""
        strings = np.empty(self.shape, object)
        unpack_strings(strings.reshape(-1), self.cells.tobytes(), [], [])
        return strings

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    def rows(self, index: slice | Array) -> Tensor:
        return PackedStringTensor(self.cells[index])

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        return PackedStringTensor(self.cells.reshape(shape))


def pack_short_strings(data: Array, splits: Array) -> PackedStringTensor:
    """Pack the strings that result from cutting a byte array at `splits`. None may be over `MAX_PACKED_LENGTH`."""
    lengths = np.diff(splits)
    # Copy a cell's worth of bytes from just before each string, clear those after its end, and put in its length.
    padded = np.concatenate([np.zeros(1, np.uint8), data, np.zeros(TSTRING_BYTES, np.uint8)])
    cell_at_each_byte: Array = np.ndarray(len(data) + 1, _CELL, padded, strides=(1,))
    cells = cell_at_each_byte[splits[:-1]]
    cell_bytes = _cell_bytes(cells)
    cell_bytes &= _MASK_BY_LENGTH.take(lengths, axis=0)
    cell_bytes[:, 0] = lengths << 2
    return PackedStringTensor(cells)


def _cell_bytes(cells: Array) -> Array:
    """Return cells as a matrix with a row of bytes for each."""
    return np.ascontiguousarray(cells).reshape(-1).view(np.uint8).reshape(-1, TSTRING_BYTES)


def string_lengths(strings: Tensor) -> Array:
    """Return the length in bytes of each element of a string tensor, as a flat array."""
    if isinstance(strings, PackedStringTensor):
        first_bytes = _cell_bytes(strings.cells)[:, 0]
        return (first_bytes >> 2).astype(int)
    return np.fromiter(map(len, strings.array.flat), int)


def space_counts(strings: Tensor) -> Array:
    """Return the number of spaces in each element of a string tensor, as a flat array."""
    if isinstance(strings, PackedStringTensor):
        counts: Array = np.count_nonzero(_cell_bytes(strings.cells)[:, 1:] == ord(" "), axis=1)
        return counts
    return np.fromiter(map(methodcaller("count", b" "), strings.array.flat), int)


def pack_strings(strings: Tensor) -> tuple[Array, list[int], list[bytes]]:
    """Return the cells of a string tensor, as a matrix of bytes.

    The cell of a string that is too long is left empty. The indices and values of such strings are returned separately.
    """
    if isinstance(strings, PackedStringTensor):
        return _cell_bytes(strings.cells), [], []
    flat = strings.array.ravel()
    packed = bytearray()
    for start in range(0, len(flat), _STRINGS_PER_BATCH):
        items = flat[start : start + _STRINGS_PER_BATCH].tolist()
        packed += struct.pack(f"{TSTRING_BYTES}p" * len(items), *items)  # a byte with the size, then as much as fits
    cells = np.frombuffer(packed, np.uint8).reshape(-1, TSTRING_BYTES)
    long_indices = np.flatnonzero(cells[:, 0] > MAX_PACKED_LENGTH)
    cells[:, 0] <<= 2
    cells[long_indices] = 0
    return cells, long_indices.tolist(), flat[long_indices].tolist()


def unpack_strings(flat: Array, packed: bytes, long_indices: list[int], long_values: list[bytes]) -> None:
    """Fill `flat` from the bytes of cells, and from the indices and values of the long strings."""
    cells = np.frombuffer(packed, np.uint8).reshape(-1, TSTRING_BYTES).copy()
    cells[:, 0] >>= 2
    cells[long_indices] = 0
    for start in range(0, len(flat), _STRINGS_PER_BATCH):
        batch = cells[start : start + _STRINGS_PER_BATCH]
        flat[start : start + _STRINGS_PER_BATCH] = struct.unpack(f"{TSTRING_BYTES}p" * len(batch), batch.data)
    flat[long_indices] = np.array(long_values, object)
