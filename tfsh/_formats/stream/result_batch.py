"""The results for a batch of rows, arranged as the columns that get written."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfsh._errors import InputError, listed
from tfsh._formats.tables import arrow
from tfsh._formats.tables.arrow import Column
from tfsh._formats.tables.column_batch import RaggedRows
from tfsh._graph.dtypes import INT64, STRING
from tfsh._values.convert import encode_text, string_tensor
from tfsh._values.tensor import Array, Tensor
from tfsh._values.top_classes import best_classes, can_rank, note_unsuited_to_softmax, softmax, top_k

ROW = "row"
ResultColumn = Tensor | RaggedRows | Column


class ResultBatch(NamedTuple):
    """A model's outputs for a batch of rows, with the row numbers and the input columns to copy through."""

    row_numbers: Tensor
    kept: Mapping[str, Column]
    outputs: Mapping[str, Tensor | RaggedRows]
    top: Mapping[str, Mapping[str, Tensor]] = MappingProxyType({})  # an output's best classes: index, value and label

    def columns(self, numbered: bool = True, ranked: bool = True) -> dict[str, ResultColumn]:
        """Return the columns to write, in order: the row number if `numbered`, the copied columns, the outputs.

        If `ranked`, an output is replaced by its top classes. A column whose name is already taken gets the prefix
        `data.`.
        """
        outputs: dict[str, ResultColumn] = {}
        for name, output in self.outputs.items():
            if ranked and name in self.top:
                outputs.update(
                    (f"{name}.{field}", _squeeze_last_axis(tensor)) for field, tensor in self.top[name].items()
                )
            else:
                outputs[name] = output
        columns: dict[str, ResultColumn] = {}
        row_number = [(ROW, self.row_numbers)] if numbered else []
        for name, column in [*row_number, *self.kept.items()]:
            while name in outputs or name in columns:
                name = f"data.{name}"
            columns[name] = column
        return {**columns, **outputs}


ResultWriter = Callable[[ResultBatch], None]


def _squeeze_last_axis(tensor: Tensor) -> Tensor:
    """Drop a last axis of length 1, so that --top 1 gives a value and not a list of one."""
    return Tensor(tensor.dtype, tensor.array[..., 0]) if tensor.shape[-1] == 1 else tensor


def with_top_classes(
    results: ResultBatch, k: int, labels: Sequence[str] | None, as_probabilities: bool = False
) -> ResultBatch:
    """Return `results` with the `k` top classes of each output that has a class axis, ordered as by `top_k`.

    With `as_probabilities`, their values are those of the output's softmax.
    """
    top = {}
    for name, output in results.outputs.items():
        if not (isinstance(output, Tensor) and output.array.ndim > 1 and can_rank(output)):
            continue
        best = best_classes(output.array, k)
        scores = softmax(output) if as_probabilities else output
        if as_probabilities and results.row_numbers.array[0] == 0:
            note_unsuited_to_softmax(name, output)
        fields = {
            "index": Tensor(INT64, best),
            "value": Tensor(scores.dtype, np.take_along_axis(scores.array, best, -1)),
        }
        if labels is not None:
            top_k(output.rows(slice(1)), k, labels)  # raises if the number of labels is wrong
            fields["label"] = Tensor(STRING, string_tensor(map(encode_text, labels), (len(labels),)).array[best])
        top[name] = fields
    if not top:
        raise InputError(f"--top ranks classes, and there is no class axis in {listed(results.outputs)}")
    return results._replace(top=top)


def as_column(result: ResultColumn, name: str) -> Column:
    """Convert a result column to an Arrow array with one element per row."""
    if isinstance(result, Tensor):
        return arrow.from_tensor(result, name)
    if not isinstance(result, RaggedRows):
        return result
    column = arrow.from_tensor(result.values, name)
    for splits in reversed(result.splits):
        column = arrow.list_column(column, splits)
    return column


def as_array(result: ResultColumn) -> Array:
    """Convert a result column to a numpy array. If the rows differ in length, it is an array of arrays."""
    if isinstance(result, Tensor):
        return result.array
    if isinstance(result, RaggedRows):
        array = result.values.array
        for splits in reversed(result.splits):
            array = np.fromiter(np.split(array, splits[1:-1])[: len(splits) - 1], object)
        return array
    if pa.types.is_fixed_size_list(result.type) and not result.null_count:
        inner = as_array(result.flatten())
        return inner.reshape(len(result), result.type.list_size, *inner.shape[1:])
    return arrow.to_numpy(result)
