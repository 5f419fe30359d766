"""Reshape each row's value to the shape that an input declares for one row."""

from __future__ import annotations

from math import prod

import numpy as np

from tfsh._errors import InputError
from tfsh._formats.tables.arrow import splits_from_lengths
from tfsh._formats.tables.column_batch import ColumnBatch, ColumnValues, RaggedRows, VariableShapeRows, value_splits
from tfsh._graph.dtypes import DType, Shape, TensorSpec, shape_text
from tfsh._values.shapes import infer_shape
from tfsh._values.tensor import Array, Tensor, numpy_dtype

Sizes = tuple[int, ...]


def fit_row(actual: Sizes, declared: Shape | None) -> Sizes | None:
    """Return the shape that a row's value takes for a declared shape, or None if it does not fit.

    A flat value may be reshaped freely. Any other may only gain or lose axes of length 1.
    """
    if declared is None or TensorSpec(None, declared).accepts_shape(actual):
        return actual
    shape = infer_shape(declared, prod(actual))
    non_unit_sizes = [size for size in actual if size != 1]
    return (
        shape
        if shape is not None and (len(non_unit_sizes) < 2 or non_unit_sizes == [size for size in shape if size != 1])
        else None
    )


def row_shapes(values: ColumnValues) -> tuple[list[Sizes | None], Array]:
    """Return the distinct shapes of the rows, and for each row the index of its shape. A ragged row's shape is None."""
    if isinstance(values, Tensor):
        return [values.shape[1:]], np.zeros(values.shape[0], np.int64)
    if isinstance(values, VariableShapeRows):
        known: dict[Sizes | None, int] = {}
        shape_indices = [known.setdefault(None if item is None else item.shape, len(known)) for item in values.items]
        return list(known), np.array(shape_indices, np.int64)
    rows = len(values.splits[0]) - 1
    sizes = np.zeros((rows, len(values.splits)), np.int64)  # -1 where a row's lists differ in length
    owners = np.arange(rows)  # the row that each list of the current level belongs to
    for depth, level in enumerate(values.splits):
        counts = np.diff(level)
        sizes[owners, depth] = counts
        sizes[owners[sizes[owners, depth] != counts], depth] = -1
        owners = np.repeat(owners, counts)
    if (sizes == sizes[:1]).all():
        distinct, codes = sizes[:1], np.zeros(rows, np.int64)
    else:
        distinct, codes = np.unique(sizes, axis=0, return_inverse=True)
    inner = values.values.shape[1:]
    return [None if -1 in shape else (*shape, *inner) for shape in distinct.tolist()], codes.reshape(-1)


def reshape_rows(
    batch: ColumnBatch, values: ColumnValues, declared: Shape | None, name: str
) -> Tensor | VariableShapeRows:
    """Reshape each row's value to the declared shape, and record a row error for each that does not fit."""
    shapes, shape_indices = row_shapes(values)
    if declared is None and batch.scalars_are_lists and all(shape in ((0,), (1,)) for shape in shapes):
        declared = ()
    targets = [None if shape is None else fit_row(shape, declared) for shape in shapes]
    for index, target in enumerate(targets):
        if target is None:
            problem = _shape_problem(shapes[index], declared, name)
            for row in np.flatnonzero(shape_indices == index).tolist():
                batch.add_error(row, problem)
    if len(targets) == 1 and targets[0] is not None and not isinstance(values, VariableShapeRows):
        flat = values if isinstance(values, Tensor) else values.values
        return flat.reshaped((len(shape_indices), *targets[0]))
    items: list[Tensor | None] = []
    for item, index in zip(_row_tensors(values), shape_indices.tolist(), strict=True):
        target = targets[index]
        items.append(None if item is None or target is None else item.reshaped(target))
    return VariableShapeRows(items)


def _shape_problem(shape: Sizes | None, declared: Shape | None, name: str) -> str:
    """Describe why a row does not fit, as text to append to the row's location."""
    if shape == (0,):
        return f" has no value for {name}"
    found = "lists of different lengths" if shape is None else f"shape {shape_text(shape)}"
    return f": {name} takes shape {shape_text(declared)} for each row, but the value has {found}"


def _row_tensors(values: ColumnValues) -> list[Tensor | None]:
    if isinstance(values, VariableShapeRows):
        return values.items
    if isinstance(values, Tensor):
        return [None] * len(values.array)  # they have one shape, and it did not fit
    ends = value_splits(values.splits)
    return [Tensor(values.values.dtype, part) for part in np.split(values.values.array, ends[1:-1])]


def as_ragged_rows(values: ColumnValues, dtype: DType, depth: int | None = None) -> RaggedRows:
    """Convert values to a list for each row. With `depth`, nest the lists that deeply, as far as the values allow."""
    if isinstance(values, VariableShapeRows):
        values = _concatenate_rows(values, dtype)
    if isinstance(values, Tensor):
        array, splits = values.array, []
    else:
        array, splits = values.values.array, list(values.splits)
    # Too shallow: turn the values' leading axes into levels of lists.
    while not splits or (depth is not None and len(splits) < depth and (array.ndim > 1 or not len(array))):
        size = array.shape[1] if array.ndim > 1 else 1
        splits.append(np.arange(len(array) + 1) * size)
        array = array.reshape(len(array) * size, *array.shape[2:])
    # Too deep: turn the innermost lists into axes of the values, if they all have the same length.
    while depth and len(splits) > depth:
        lengths = np.unique(np.diff(splits[-1]))
        if len(lengths) != 1:
            break
        array = array.reshape(len(splits.pop()) - 1, lengths[0], *array.shape[1:])
    return RaggedRows(Tensor(dtype, array), splits)


def _concatenate_rows(rows: VariableShapeRows, dtype: DType) -> RaggedRows:
    arrays = [np.empty(0) if item is None else np.atleast_1d(item.array) for item in rows.items]
    non_empty = [array for array in arrays if len(array)]
    flat = np.concatenate(non_empty or [np.empty(0, numpy_dtype(dtype))])
    return RaggedRows(Tensor(dtype, flat), [splits_from_lengths(np.array([len(array) for array in arrays]))])


def stack_rows(batch: ColumnBatch, values: ColumnValues, spec: TensorSpec, name: str) -> Tensor:
    """Stack all the rows into one tensor, raising the first row error. A single row can feed a scalar input."""
    rows = reshape_rows(batch, values, spec.shape[1:] if spec.shape else None, name)
    batch.raise_first_error()
    if isinstance(rows, Tensor):
        return rows.reshaped(()) if spec.shape == () and rows.shape == (1,) else rows
    items = [item for item in rows.items if item is not None]
    for row, item in enumerate(items):
        if item.shape != items[0].shape:
            first, other = shape_text(items[0].shape), shape_text(item.shape)
            raise InputError(
                f"{batch.locations.text(row)}: {name} has shape {other}, but in the first row {first}",
                "the rows of a tensor all have one length; `score` takes them as they are",
            )
    return Tensor(items[0].dtype, np.stack([item.array for item in items]))
