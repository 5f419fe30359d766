"""A batch of rows held as Arrow columns, and the conversion of those columns to an input's dtype."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tfsh._errors import InputError, listed
from tfsh._formats.tables import arrow
from tfsh._formats.tables.arrow import Column, pc
from tfsh._formats.tables.column_batch import ColumnBatch, ColumnValues, RaggedRows, RowLocations
from tfsh._formats.tables.column_names import ColumnNames
from tfsh._formats.tables.number_columns import read_numbers
from tfsh._graph.dtypes import STRING, DType, TensorSpec
from tfsh._values.array_blocks import widen_ml_dtypes
from tfsh._values.convert import cast_into, conversion_error, from_array
from tfsh._values.tensor import Array, Tensor, numpy_dtype

ErrorReporter = Callable[[int, str, "str | None"], None]  # takes an element's index, the problem and a hint


class ArrowBatch(ColumnBatch):
    """A batch of rows held as Arrow columns. It serves Parquet, and is the base class for CSV, JSON and tf.Examples.

    `cell_errors` maps a column and then a row to the reason why that cell could not be read and is null. It becomes an
    error of the row only if the column is used.
    """

    noun = "column"  # what this format calls a column, for messages

    def __init__(self, column_names: ColumnNames, columns: Sequence[Column], locations: RowLocations) -> None:
        super().__init__(column_names.label, locations)
        self.column_names, self.columns = column_names, list(columns)
        self.non_data_columns: set[int] = set()  # those that are not a part of the entire row, such as an index
        self.cell_errors: dict[int, dict[int, str]] = {}

    def has(self, name: str) -> bool:
        return bool(self.column_names.find(name))

    def names(self) -> list[str]:
        return list(filter(None, self.column_names.names))

    def describe(self) -> str:
        names = self.names()
        return f"its {self.noun}s are {listed(names)}" if names else f"it names no {self.noun}s"

    def data_columns(self) -> list[int]:
        """Return the indices of the columns that hold data, as opposed to row numbers or padding."""
        return [index for index in range(len(self.columns)) if index not in self.non_data_columns]

    def row_columns(self, excluded: Collection[str]) -> list[str]:
        return [self.column_names.names[index] for index in self._row_indices(excluded)]

    def _row_indices(self, excluded: Collection[str]) -> list[int]:
        taken = {index for name in excluded for index in self.column_names.find(name)}
        return [index for index in self.data_columns() if index not in taken]

    def add_constant_columns(self, values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if not self.has(name):
                self.non_data_columns.add(len(self.columns))
                self.columns.append(pa.repeat(pa.scalar(value, pa.string()), self.size))
                self.column_names = ColumnNames([*self.column_names.names, name], self.label)

    def holds_lists(self, indices: Sequence[int], dtype: DType | None, name: str) -> bool:
        """Return whether `indices` picks a single column that has a list in each row."""
        return len(indices) == 1 and arrow.is_list(self.raw_column(indices[0]))

    def column_label(self, index: int) -> str:
        """Name a column for a message: 'column age'."""
        return f"{self.noun} {self.column_names.names[index]}"

    def values(self, name: str, spec: TensorSpec, optional: bool = False) -> ColumnValues:
        if columns := self.column_names.find(name):
            return self.read_stacked(columns, spec.dtype, name, optional)
        for row in () if optional else range(self.size):
            self.add_error(row, f" has no {self.noun} {name}", self.describe())
        dtype = spec.dtype or STRING
        return RaggedRows(Tensor(dtype, np.empty(0, numpy_dtype(dtype))), [np.zeros(self.size + 1, np.int64)])

    def entire_rows(self, name: str, spec: TensorSpec, excluded: Collection[str]) -> ColumnValues:
        columns = self._row_indices(excluded)
        if not columns:
            raise InputError(f"{self.label} has no {self.noun} for the input {name}", self.describe())
        return self.read_stacked(columns, spec.dtype, name)

    def cells(self, name: str) -> Column:
        columns = [self.raw_column(index) for index in self.column_names.find(name)]
        if len(columns) < 2:
            return columns[0] if columns else pa.nulls(self.size)
        by_row = np.arange(len(columns) * self.size).reshape(len(columns), self.size).T.reshape(-1)
        values = pa.concat_arrays([column.cast(columns[0].type) for column in columns]).take(by_row)
        return pa.FixedSizeListArray.from_arrays(values, len(columns))

    def raw_column(self, index: int) -> Column:
        """Return a column as the file has it, and record its unreadable cells as row errors."""
        for row, problem in self.cell_errors.get(index, {}).items():
            self.add_error(row, f", {self.column_label(index)} {problem}")
        column = self.columns[index]
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

    def read_stacked(
        self, indices: Sequence[int], dtype: DType | None, name: str, optional: bool = False
    ) -> Tensor | RaggedRows:
        """Read one column as `dtype`, or stack several scalar columns side by side."""
        if len(indices) == 1:
            return self.read(indices[0], dtype, name, optional)
        arrays = []
        for index in indices:
            values = self.read(index, dtype, name, False)
            if isinstance(values, RaggedRows):
                raise InputError(
                    f"{self.label}: {self.column_label(index)} holds lists, so it cannot be a part of {name}"
                )
            dtype = values.dtype
            arrays.append(values.array)
        assert dtype is not None
        return Tensor(dtype, np.stack(arrays, 1))

    def read(self, index: int, dtype: DType | None, name: str, optional: bool) -> Tensor | RaggedRows:
        """Read one column as `dtype`, for the input `name`."""
        column = self.columns[index]
        if dtype == STRING and not optional and _repeats_few_strings(column):
            return arrow.to_string_tensor(column.dictionary).rows(arrow.to_numpy(column.indices))
        return self.convert_column(self.raw_column(index), index, dtype, name, optional)

    def convert_column(
        self, column: Column, index: int, dtype: DType | None, name: str, optional: bool
    ) -> Tensor | RaggedRows:
        """Convert `column`, the data of the column at `index`, to a tensor or to ragged rows.

        A null is a row error, unless `optional` lets a whole row be missing.
        """
        splits: list[Array] = []

        def report(element: int, problem: str, hint: str | None = None) -> None:
            for level in reversed(splits):
                element = int(np.searchsorted(level, element, "right")) - 1
            self.add_error(element, f", {self.column_label(index)}{problem}", hint)

        if optional and not arrow.is_list(column):
            splits.append(arrow.splits_from_lengths(arrow.to_numpy(column.is_valid())))
            column = column.drop_null()
        while True:
            if column.null_count and (splits or not optional):
                for element in np.flatnonzero(arrow.to_numpy(column.is_null())).tolist():
                    report(element, " has no value", "fill it in; write nan for a missing float")
            if not arrow.is_list(column):
                break
            splits.append(arrow.splits_from_lengths(arrow.to_numpy(pc.list_value_length(column).fill_null(0))))
            column = column.flatten()
        tensor = self.convert_scalars(column, index, dtype, name, report)
        return RaggedRows(tensor, splits) if splits else tensor

    def convert_scalars(
        self, column: Column, index: int, dtype: DType | None, name: str, report: ErrorReporter
    ) -> Tensor:
        """Convert a column of scalars to a tensor of `dtype`, reporting each bad element."""
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        kind = column.type
        column = _cast_to_text_if_needed(column, dtype)
        if arrow.is_text(column):
            if dtype is None or dtype == STRING:
                return arrow.to_string_tensor(arrow.fill_nulls(column.cast(pa.large_binary()), b""))
            return self.parse_numbers(arrow.fill_nulls(arrow.as_text(column), "0"), index, dtype, name, report)
        is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()
        if dtype == STRING or not is_numeric:
            raise InputError(
                f"{self.label}: {self.column_label(index)} holds {kind}, and {name} takes {dtype or 'a tensor'}"
            )
        if column.null_count:
            column = column.fill_null(pa.scalar(0, pa.int8()).cast(kind))
        return cast_rows(from_array(arrow.to_numpy(column), name), dtype, name, report)

    def parse_numbers(self, cells: Column, index: int, dtype: DType, name: str, report: ErrorReporter) -> Tensor:
        """Parse a column of text as numbers, reporting each cell that fails."""
        array, errors = read_numbers(cells, dtype, "point", name)
        for element, error in errors.items():
            if error is None:
                report(element, f": {cells[element].as_py()[:40]!r} is not a number, and {name} takes {dtype}", None)
            else:
                report(element, f": {error.message}", error.hint)
        return Tensor(dtype, array)


def _repeats_few_strings(column: Column) -> bool:
    """Return whether a column is dictionary-encoded text without nulls, whose rows are worth sharing their strings."""
    if not pa.types.is_dictionary(column.type) or column.null_count:
        return False
    dictionary = column.dictionary
    return arrow.is_text(dictionary) and not dictionary.null_count and len(dictionary) < len(column)


def _cast_to_text_if_needed(column: Column, dtype: DType | None) -> Column:
    """Cast the types that are read through their text: nulls, decimals, and integers or dates for a string input."""
    kind = column.type
    if pa.types.is_fixed_size_binary(kind):
        return column.cast(pa.binary())
    feeds_strings = dtype == STRING and (pa.types.is_integer(kind) or pa.types.is_date(kind))
    if feeds_strings or pa.types.is_null(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.string())
    return column


def cast_rows(tensor: Tensor, dtype: DType | None, name: str, report: ErrorReporter) -> Tensor:
    """Convert a tensor like `convert`, but report each row that `dtype` cannot hold and carry on with the rest."""
    if dtype is None or dtype == tensor.dtype:
        return tensor
    if "string" in (dtype.kind, tensor.dtype.kind):
        raise InputError(f"{name} takes {dtype}, but its values are {tensor.dtype}")
    flat, result = widen_ml_dtypes(tensor.array).reshape(-1), np.empty(tensor.shape, numpy_dtype(dtype))
    with np.errstate(all="ignore"):
        invalid = np.flatnonzero(cast_into(flat, result.reshape(-1), dtype))
    if len(invalid):
        rows, firsts = np.unique(invalid // (len(flat) // len(result)), return_index=True)
        for row, element in zip(rows.tolist(), invalid[firsts].tolist(), strict=True):
            error = conversion_error(flat[element].item(), dtype, name, ())
            report(row, f": {error.message}", error.hint)
    return Tensor(dtype, result)
