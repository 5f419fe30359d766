"""ColumnBatch, the interface through which every file format provides a batch of rows, and the types of its values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from tfsh._errors import InputError
from tfsh._formats.tables.arrow import Column, splits_from_lengths
from tfsh._graph.dtypes import TensorSpec
from tfsh._values.tensor import Array, Tensor


class RaggedRows(NamedTuple):
    """A list for each row, stored like a ragged tensor: flat values, and row splits from the outermost level in."""

    values: Tensor
    splits: list[Array]

    def take(self, rows: Array) -> RaggedRows:
        """Return only the rows with these indices."""
        splits = []
        for level in self.splits:
            counts = level[rows + 1] - level[rows]
            splits.append(splits_from_lengths(counts))
            rows = np.repeat(level[rows] - splits[-1][:-1], counts) + np.arange(splits[-1][-1])
        return RaggedRows(self.values.rows(rows), splits)


def value_splits(splits: list[Array]) -> Array:
    """Collapse nested row splits into the offsets at which each outermost row's values start."""
    ends = splits[0]
    for level in splits[1:]:
        ends = level[ends]
    return ends


class VariableShapeRows(NamedTuple):
    """A separate tensor for each row, where their shapes may differ. A row that could not be read is None."""

    items: list[Tensor | None]


ColumnValues = Tensor | RaggedRows | VariableShapeRows  # a Tensor has the rows along its first axis


class RowLocations(NamedTuple):
    """Where each row came from, for messages: a prefix such as 'rows.csv, line ', and a number such as 4. A row that is
    an entire file has the number -1.
    """

    prefixes: Array
    numbers: Array

    @staticmethod
    def within(label: str, unit: str, numbers: Array) -> RowLocations:
        """Locate rows within one file. `unit` is what the numbers count, such as "line" or "record"."""
        return RowLocations(np.array([f"{label}, {unit} "], object).repeat(len(numbers)), numbers)

    def text(self, row: int) -> str:
        """Describe where one row is: 'rows.csv, line 4'."""
        return f"{self.prefixes[row]}{self.numbers[row] if self.numbers[row] >= 0 else ''}"


class ColumnBatch(ABC):
    """A batch of rows from a file, read by column name.

    A bad value does not stop the read. Its row gets an entry in `row_errors` and a meaningless placeholder value, and
    the caller then either skips such rows or raises the first error.
    """

    scalars_are_lists = False  # whether the format stores even a single value as a list, as tf.Example does
    all_text = False  # whether the format has only text, and so cannot mark a value as missing
    file_rows: int | None = None  # the number of rows in the whole file, if the format records it

    def __init__(self, label: str, locations: RowLocations) -> None:
        self.label, self.locations = label, locations
        self.size = len(locations.numbers)
        self.row_errors: dict[int, InputError] = {}

    def add_error(self, row: int, problem: str, hint: str | None = None) -> None:
        """Record an error for a row, unless it already has one. `problem` is appended to the row's location."""
        if row not in self.row_errors:
            self.row_errors[row] = InputError(f"{self.locations.text(row)}{problem}", hint)

    def raise_first_error(self) -> None:
        """Raise the error of the earliest bad row, if there is one."""
        if self.row_errors:
            raise self.row_errors[min(self.row_errors)]

    def records(self) -> Tensor | None:
        """Return the rows as serialized messages, or None if the format does not store them that way."""
        return None

    @abstractmethod
    def has(self, name: str) -> bool:
        """Return whether a column, field or feature with this name can feed an input."""

    def names(self) -> list[str]:
        """List the column names that `cells` accepts."""
        return []

    def row_columns(self, excluded: Collection[str]) -> list[str]:
        """List the columns that `entire_rows` joins. One without a name is the empty string."""
        return []

    def add_constant_columns(self, values: Mapping[str, str | None]) -> None:  # noqa: B027
        """Add columns that have the same text in every row, if the format has columns. A file's own column wins."""

    def has_cells(self, name: str) -> bool:
        """Return whether `cells` accepts this name, so that the column can be copied to the output."""
        return self.has(name)

    @abstractmethod
    def describe(self) -> str:
        """Describe the available columns, for a message: 'its columns are a, b'."""

    @abstractmethod
    def values(self, name: str, spec: TensorSpec, optional: bool = False) -> ColumnValues:
        """Read the column `name` as `spec.dtype`. If `optional`, a missing value is an empty list, not an error."""

    @abstractmethod
    def entire_rows(self, name: str, spec: TensorSpec, excluded: Collection[str]) -> ColumnValues:
        """Read all columns except `excluded` as the value of the single input `name`."""

    @abstractmethod
    def cells(self, name: str) -> Column:
        """Return the column `name` as the file has it, without converting it to an input's dtype."""
