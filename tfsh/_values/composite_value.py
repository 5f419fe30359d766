"""Join the parts of a ragged or sparse tensor into one value, to show it or compare it row by row."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfsh._errors import counted
from tfsh._graph.dtypes import TensorSpec, shape_text
from tfsh._model.composites import CompositeSpec
from tfsh._values.compare import TensorDifference
from tfsh._values.serialize import json_values
from tfsh._values.tensor import Array, Tensor

_T = TypeVar("_T")


def why_invalid(composite: CompositeSpec, parts: Mapping[str, Tensor]) -> str | None:
    """Return why `parts` do not form a valid ragged or sparse tensor, or None if they do.

    Some kernels crash on inconsistent parts, and others read out of bounds.
    """
    arrays = [parts[part].array for part in composite.parts]
    if composite.kind == "sparse":
        indices, values, shape = arrays
        if (indices.ndim, values.ndim, shape.ndim) != (2, 1, 1) or indices.shape != (len(values), len(shape)):
            shapes = ", ".join(f"{part} {shape_text(parts[part].shape)}" for part in composite.parts)
            return f"their shapes do not match: {shapes}"
        outside = ((indices < 0) | (indices >= shape)).any(axis=1)
        if outside.any():
            return f"the index {indices[outside.argmax()].tolist()} lies outside the shape {shape.tolist()}"
        return None
    if not arrays[0].ndim:
        return f"{composite.parts[0]} is a scalar"
    item_count = len(arrays[0])
    for part in reversed(composite.parts[1:]):
        splits = parts[part].array
        if not _are_row_splits(splits, item_count):
            return f"the row splits in {part} must rise from 0 to {item_count:,}"
        item_count = len(splits) - 1
    return None


def _are_row_splits(splits: Array, item_count: int) -> bool:
    if splits.ndim != 1 or not len(splits):
        return False
    return bool(splits[0] == 0 and splits[-1] == item_count and not (np.diff(splits) < 0).any())


class CompositeValue(NamedTuple):
    """A ragged or sparse tensor as one value."""

    kind: str
    values: Tensor
    shape: tuple[int | None, ...]  # None where rows differ in length
    structure: list[Array]  # if ragged, the row splits of each level; if sparse, one item: the indices

    @property
    def spec(self) -> TensorSpec:
        """The dtype and shape, with None for each ragged axis."""
        return TensorSpec(self.values.dtype, self.shape)

    def __str__(self) -> str:
        return f"{self.kind} {self.spec}"

    def is_comparable_to(self, other: CompositeValue) -> bool:
        """Return whether the two can be compared row by row.

        They can if their specs are equal, or if they are sparse and differ in width only because their entries do.
        """
        if self.spec == other.spec:
            return True
        return (
            self.values.dtype == other.values.dtype
            and len(self.shape) == len(other.shape)
            and self.shape[0] == other.shape[0]
            and self._has_minimal_width()
            and other._has_minimal_width()
        )

    def _has_minimal_width(self) -> bool:
        """Return whether this is a sparse tensor that is exactly as wide as its entries need."""
        if self.kind != "sparse":
            return False
        return tuple((self.structure[0].max(axis=0, initial=-1) + 1).tolist())[1:] == self.shape[1:]

    def indices(self) -> list[Array]:
        """Return an index matrix for each level of nesting below the rows. The last one locates the values.

        Each row of a matrix is the full index of one list or value, as in SparseTensor.indices.
        """
        if self.kind == "sparse":
            return self.structure
        levels = [np.arange(len(self.structure[0]) - 1)[:, np.newaxis]]
        for splits in self.structure:
            parents = np.repeat(np.arange(len(splits) - 1), np.diff(splits))
            levels.append(np.column_stack([levels[-1][parents], np.arange(len(parents)) - splits[parents]]))
        return levels[1:]

    def nested(self, items: Sequence[Any]) -> list[Any]:
        """Group `items`, one for each value, into nested rows. A sparse row lists its entries in order."""
        if self.kind == "sparse":
            rows: list[Any] = [[] for _ in range(self.shape[0] or 0)]
            for row, item in zip(self.structure[0][:, 0].tolist(), items, strict=True):
                rows[row].append(item)
            return rows
        rows = list(items)
        for splits in reversed(self.structure):
            rows = [rows[start:stop] for start, stop in pairwise(splits.tolist())]
        return rows


def join_parts(composite: CompositeSpec, parts: Mapping[str, Tensor]) -> CompositeValue:
    """Join parts that `why_invalid` has accepted into one value."""
    values = parts[composite.values]
    if composite.kind == "sparse":
        indices = parts[composite.parts[0]].array
        dense_shape = parts[composite.parts[2]].array
        return CompositeValue("sparse", values, tuple(dense_shape.tolist()), [indices])
    splits = [parts[part].array for part in composite.parts[1:]]
    shape = (len(splits[0]) - 1, *[None] * len(splits), *values.shape[1:])
    return CompositeValue("ragged", values, shape, splits)


def composite_document(value: CompositeValue) -> dict[str, Any]:
    """Return the JSON form of a ragged or sparse value, which can be fed back in unchanged."""
    items = json_values(value.values.array, value.values.dtype)
    header = {"kind": value.kind, "dtype": value.values.dtype.name, "shape": list(value.shape)}
    if value.kind == "ragged":
        return {**header, "values": value.nested(items)}
    return {**header, "indices": value.structure[0].tolist(), "values": items, "dense_shape": list(value.shape)}


def join_composites(
    composites: Mapping[str, CompositeSpec], tensors: Mapping[str, Tensor]
) -> dict[str, CompositeValue]:
    """Join each composite whose parts are all in `tensors` and form a valid tensor of rank 1 or more."""
    values = {}
    for name, composite in composites.items():
        if all(part in tensors for part in composite.parts) and why_invalid(composite, tensors) is None:
            value = join_parts(composite, tensors)
            if value.shape:
                values[name] = value
    return values


def without_joined_parts(
    composites: Mapping[str, CompositeSpec], joined_names: Collection[str], results: Mapping[str, _T]
) -> dict[str, _T]:
    """Return `results` without the parts of the composites named in `joined_names`."""
    parts = {part for name in joined_names for part in composites[name].parts}
    return {name: result for name, result in results.items() if name not in parts}


class AlignedValues(NamedTuple):
    """The values of two ragged or sparse tensors, taken from the rows that have the same structure in both."""

    a: Tensor
    b: Tensor
    indices: Array  # the index of each of those values in the full tensors
    mismatched_rows: Array  # the rows left out, because their lengths or indices differ

    def in_full_tensors(self, difference: TensorDifference) -> TensorDifference:
        """Translate a difference between `a` and `b` into one between the full tensors."""
        if difference.index is not None:
            value_index, *inner_index = difference.index
            difference = difference._replace(index=(*self.indices[value_index].tolist(), *inner_index))
        return difference._replace(same=False, tolerance=np.inf) if len(self.mismatched_rows) else difference


def align_values(a: CompositeValue, b: CompositeValue, rows: int | None = None) -> AlignedValues:
    """Pair up the values of two tensors of the same kind that can be compared row by row.

    With `rows`, only the first that many rows are used.
    """
    a_indices, b_indices = a.indices(), b.indices()
    mismatched_rows = np.unique(np.concatenate(list(map(_differing_rows, a_indices, b_indices))))
    end = np.inf if rows is None else rows

    def kept(value: CompositeValue, indices: Array) -> tuple[Tensor, Array]:
        chosen = (indices[:, 0] < end) & ~np.isin(indices[:, 0], mismatched_rows)
        return value.values.rows(chosen), indices[chosen]

    first, indices = kept(a, a_indices[-1])
    second, _ = kept(b, b_indices[-1])
    return AlignedValues(first, second, indices, mismatched_rows[mismatched_rows < end])


def mismatched_rows_text(kind: str, count: int, first: int) -> str:
    """Describe, for a message, how many rows differ in structure and which is the first."""
    return f"other {'lengths' if kind == 'ragged' else 'indices'} in {counted(count, 'row')}, first row {first}"


def _differing_rows(a_indices: Array, b_indices: Array) -> Array:
    """Return the rows in which two index matrices differ, in how many entries they have or in their order."""
    rows, codes = np.unique(np.concatenate([a_indices[:, 0], b_indices[:, 0]]), return_inverse=True)
    first, second = codes[: len(a_indices)], codes[len(a_indices) :]
    uneven = np.bincount(first, minlength=len(rows)) != np.bincount(second, minlength=len(rows))
    a_indices, b_indices = a_indices[~uneven[first]], b_indices[~uneven[second]]
    moved = (a_indices != b_indices).any(axis=1)
    return np.concatenate([rows[uneven], a_indices[moved, 0], b_indices[moved, 0]])
