"""Small helpers for Arrow arrays, and conversions between them and numpy arrays."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from tfsh._graph.dtypes import STRING
from tfsh._values.array_blocks import widen_ml_dtypes
from tfsh._values.convert import reject_opaque
from tfsh._values.packed_strings import MAX_PACKED_LENGTH, pack_short_strings
from tfsh._values.tensor import Array, Tensor

# An array's element type is known only once a file is read, which Arrow's stubs have no way to say.
Column = Any
pc: Any = pyarrow.compute


def contiguous(column: Column) -> Column:
    """Return a table's chunked column as one contiguous array."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def buffer_reader(data: bytes) -> Any:
    """Wrap bytes as a file that Arrow's parsers can read without copying."""
    return pa.BufferReader(data)


def to_numpy(column: Column) -> Array:
    """Convert a column to a numpy array, copying only if necessary."""
    array: Array = column.to_numpy(zero_copy_only=False)
    return array


def fill_nulls(column: Column, value: object) -> Column:
    """Replace a column's nulls with `value`."""
    return column.fill_null(value) if column.null_count else column


def matches(texts: Column, pattern: str) -> Array:
    """Return a mask of the strings that contain a match for `pattern`. A null does not match."""
    return to_numpy(fill_nulls(pc.match_substring_regex(texts, pattern), False))


def lengths(texts: Column) -> Array:
    """Return the length of each string in bytes."""
    return to_numpy(pc.binary_length(texts))


def is_text(column: Column) -> bool:
    """Return whether a column holds strings or bytes."""
    return column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_list(column: Column) -> bool:
    """Return whether a column holds any of Arrow's list types."""
    kind = column.type
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def splits_from_lengths(counts: Array) -> Array:
    """Convert row lengths to row splits: the offset at which each row starts, followed by the total."""
    splits = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=splits[1:])
    return splits


def list_column(values: Column, splits: Array) -> Column:
    """Group flat values into a column of lists, by their row splits."""
    return pa.LargeListArray.from_arrays(pa.array(splits, pa.int64()), values)


def binary_column(data: Array, splits: Array) -> Column:
    """Cut a byte array at `splits` into a binary column, without copying."""
    buffers: Any = [None, pa.py_buffer(np.ascontiguousarray(splits, np.int64).data), pa.py_buffer(data.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(splits) - 1, buffers)


def flat_bytes(texts: Column) -> tuple[Array, Array]:
    """Return all the bytes of a string column as one array, and the offsets between the strings."""
    if not len(texts):  # Arrow lets such a column go without offsets
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    texts = texts.cast(pa.large_binary())
    _, offsets, data = texts.buffers()
    splits = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data or b"", np.uint8)[splits[0] : splits[-1]], splits - splits[0]


def to_string_tensor(texts: Column) -> Tensor:
    """Convert a column of text without nulls to a string tensor, which is packed if all the strings are short."""
    data, splits = flat_bytes(texts)
    if np.diff(splits).max(initial=0) <= MAX_PACKED_LENGTH:
        return pack_short_strings(data, splits)
    return Tensor(STRING, to_numpy(texts.cast(pa.large_binary())))


def as_text(texts: Column) -> Column:
    """Decode a binary column as UTF-8, with backslash escapes for invalid bytes."""
    try:
        return texts.cast(pa.string())
    except pa.ArrowInvalid:
        items = [item and item.decode(errors="backslashreplace") for item in texts.to_pylist()]
        return pa.array(items, pa.string())


def text_if_valid(texts: Column) -> Column:
    """Decode a binary column if it is all valid UTF-8, and otherwise return it unchanged."""
    try:
        return texts.cast(pa.string())
    except pa.ArrowInvalid:
        return texts


def from_tensor(tensor: Tensor, name: str) -> Column:
    """Convert a tensor to a column with one element per row. A complex number becomes a pair, as in JSON."""
    reject_opaque(tensor.dtype, name)
    array = np.ascontiguousarray(widen_ml_dtypes(tensor.array))
    if tensor.dtype.kind == "complex":
        array = np.stack([array.real, array.imag], -1)
    flat = array.reshape(-1)
    column = text_if_valid(pa.array(flat, pa.large_binary())) if tensor.dtype.kind == "string" else pa.array(flat)
    for axis in reversed(range(1, array.ndim)):
        size = array.shape[axis]
        empty = np.zeros(prod(array.shape[:axis]) + 1, np.int64)
        column = pa.FixedSizeListArray.from_arrays(column, size) if size else list_column(column, empty)
    return column
