"""Chunks of rows that have been read for a model, and their regrouping into batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfsh._errors import InputError
from tfsh._formats.tables.arrow import Column, splits_from_lengths
from tfsh._formats.tables.column_batch import ColumnValues, RaggedRows, RowLocations, VariableShapeRows
from tfsh._graph.dtypes import STRING
from tfsh._values.packed_strings import PackedStringTensor, string_lengths
from tfsh._values.tensor import Array, Tensor


class RowChunk(NamedTuple):
    """Any number of rows, stored by column, with the position and the origin of each."""

    numbers: Array  # the position of each row in the data set, from 0
    places: RowLocations  # the file and the line or record of each row
    values: dict[str, ColumnValues]  # what to feed, by the name of the input
    kept: dict[str, Column]  # the columns that --keep copies to the output

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.numbers)

    def take(self, indices: Array) -> RowChunk:
        """Return the rows at `indices`."""
        places = RowLocations(*(field[indices] for field in self.places))
        values = {name: take_rows(column, indices) for name, column in self.values.items()}
        kept = {name: column.take(indices) for name, column in self.kept.items()}
        return RowChunk(self.numbers[indices], places, values, kept)

    def slice(self, start: int, stop: int) -> RowChunk:
        """Return the rows from `start` up to `stop`, which may be past the end."""
        stop = min(stop, self.size)
        if start == 0 and stop == self.size:
            return self
        places = RowLocations(*(field[start:stop] for field in self.places))
        values = {name: _slice_rows(column, start, stop) for name, column in self.values.items()}
        kept = {name: column[start:stop] for name, column in self.kept.items()}
        return RowChunk(self.numbers[start:stop], places, values, kept)

    def text_bytes(self) -> int:
        """Return the size of the strings and the kept columns, which the shapes of the rows do not limit."""
        size = sum(int(column.nbytes) for column in self.kept.values())
        for column in self.values.values():
            tensor = column.values if isinstance(column, RaggedRows) else column
            if isinstance(tensor, Tensor) and tensor.dtype == STRING:
                size += int(string_lengths(tensor).sum())
        return size

    def layout(self) -> list[object]:
        """Return the column types and row shapes. Two chunks can be concatenated if these are equal."""
        layout: list[object] = [column.type for column in self.kept.values()]
        for column in self.values.values():
            assert not isinstance(column, VariableShapeRows)
            if isinstance(column, RaggedRows):
                layout.append((len(column.splits), column.values.shape[1:]))
            else:
                layout.append((0, column.shape[1:]))
        return layout


def take_rows(values: ColumnValues, indices: Array) -> ColumnValues:
    """Return the rows of one column at `indices`."""
    if isinstance(values, Tensor):
        return values.rows(indices)
    if isinstance(values, RaggedRows):
        return values.take(indices)
    return VariableShapeRows([values.items[index] for index in indices.tolist()])


def _slice_rows(values: ColumnValues, start: int, stop: int) -> ColumnValues:
    if isinstance(values, Tensor):
        return values.rows(slice(start, stop))
    if isinstance(values, RaggedRows):
        return values.take(np.arange(start, stop))
    return VariableShapeRows(values.items[start:stop])


def _concatenate(chunks: Sequence[RowChunk]) -> RowChunk:
    if len(chunks) == 1:
        return chunks[0]
    numbers = np.concatenate([chunk.numbers for chunk in chunks])
    place_fields = zip(*(chunk.places for chunk in chunks), strict=True)
    places = RowLocations(*map(np.concatenate, place_fields))
    values = {}
    for name in chunks[0].values:
        values[name] = _concatenate_values([chunk.values[name] for chunk in chunks])
    kept = {}
    for name in chunks[0].kept:
        kept[name] = pa.concat_arrays([chunk.kept[name] for chunk in chunks])
    return RowChunk(numbers, places, values, kept)


def _concatenate_values(parts: Sequence[ColumnValues]) -> ColumnValues:
    """Concatenate the parts of one column, which are either all dense or all lists of the same depth."""
    lists = [part for part in parts if isinstance(part, RaggedRows)]
    if not lists:
        return _concatenate_tensors([part for part in parts if isinstance(part, Tensor)])
    row_splits = []
    for level in zip(*(part.splits for part in lists), strict=True):
        lengths = np.concatenate([np.diff(splits) for splits in level])
        row_splits.append(splits_from_lengths(lengths))
    return RaggedRows(_concatenate_tensors([part.values for part in lists]), row_splits)


def _concatenate_tensors(tensors: Sequence[Tensor]) -> Tensor:
    cells = [tensor.cells for tensor in tensors if isinstance(tensor, PackedStringTensor)]
    if len(cells) == len(tensors):
        return PackedStringTensor(np.concatenate(cells))
    return Tensor(tensors[0].dtype, np.concatenate([tensor.array for tensor in tensors]))


def split_by_shape(chunk: RowChunk) -> Iterator[RowChunk]:
    """Split a chunk wherever the shape of its rows changes, and stack the rows of each part into tensors.

    Rows of different shapes go in different batches, since padding them would change their results.
    """
    varying = {name: column.items for name, column in chunk.values.items() if isinstance(column, VariableShapeRows)}
    if not varying:
        yield chunk
        return
    shapes = []
    for row in zip(*varying.values(), strict=True):
        shapes.append([None if tensor is None else tensor.shape for tensor in row])
    starts = [index for index in range(chunk.size) if index == 0 or shapes[index] != shapes[index - 1]]
    for start, stop in pairwise([*starts, chunk.size]):
        part = chunk.slice(start, stop)
        values = dict(part.values)
        for name, rows in varying.items():
            tensors = [tensor for tensor in rows[start:stop] if tensor is not None]
            values[name] = Tensor(tensors[0].dtype, np.stack([tensor.array for tensor in tensors]))
        yield part._replace(values=values)


def rebatch(chunks: Iterable[RowChunk], batch_size: int, max_bytes: int | None = None) -> Iterator[RowChunk]:
    """Regroup chunks into chunks of `batch_size` rows.

    One is shorter only at the end of the data, before an error, where the shape of the rows changes, or where
    joining chunks would take it past `max_bytes`.
    """
    pending: list[RowChunk] = []
    pending_rows = pending_bytes = 0
    try:
        for chunk in chunks:
            is_small = max_bytes is not None and chunk.size < batch_size  # only such chunks add up
            chunk_bytes = chunk.text_bytes() if is_small else 0
            is_full = max_bytes is not None and pending_bytes + chunk_bytes > max_bytes
            if pending and (is_full or chunk.layout() != pending[0].layout()):
                yield _concatenate(pending)
                pending, pending_rows, pending_bytes = [], 0, 0
            pending_bytes += chunk_bytes
            start = 0
            while start < chunk.size:
                part = chunk.slice(start, start + batch_size - pending_rows)
                pending.append(part)
                start += part.size
                pending_rows += part.size
                if pending_rows == batch_size:
                    yield _concatenate(pending)
                    pending, pending_rows, pending_bytes = [], 0, 0
    except InputError:
        if pending:  # so that which rows are scored before a bad one does not depend on the batch size
            yield _concatenate(pending)
        raise
    if pending:
        yield _concatenate(pending)
