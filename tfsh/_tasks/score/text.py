"""Score rows of text in batches of similar length, and turn token ids among the results back into text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from tfsh._errors import InputError, StatusError, listed
from tfsh._formats.stream.result_batch import ResultBatch
from tfsh._formats.tables.column_batch import RaggedRows, VariableShapeRows
from tfsh._formats.tokenizer import TextTokenizer
from tfsh._graph.dtypes import INT64
from tfsh._tasks.batches.batch import FeedBatch
from tfsh._tasks.batches.chunk import RowChunk, rebatch
from tfsh._tasks.batches.text_batching import TextBatcher
from tfsh._values.convert import string_tensor
from tfsh._values.tensor import Tensor

Scored = tuple[FeedBatch, ResultBatch]

_MAX_HELD_BYTES = 256 << 20  # of results that wait for those of earlier rows


class LengthSortedScorer:
    """Runs a window's rows from the shortest to the longest, and gives the results in the order of the rows.

    `score` yields the results of one batch, in parts if some of its rows are bad.
    """

    def __init__(self, batcher: TextBatcher, score: Callable[[FeedBatch], Iterator[Scored]]) -> None:
        self._batcher = batcher
        self._score = score
        self._rows_at_once = batcher.batch_size  # it grows once the size of the results is known

    def score(self, window: FeedBatch) -> Iterator[Scored]:
        """Yield the results of a window."""
        start = 0
        while start < len(window):
            rows = window.slice(start, start + self._rows_at_once)
            start += len(rows)
            parts = None if rows.runner.changes_state else self._score_sorted(rows)
            if parts is not None:
                yield from _in_row_order(rows, parts)
                continue
            for batch in self._batcher.in_order(rows):
                yield from self._score(batch)

    def _score_sorted(self, rows: FeedBatch) -> list[RowChunk] | None:
        """Return the results as chunks, or None if a row is bad, since the rows before that must still be written."""
        parts = []
        result_bytes = 0
        try:
            for batch in self._batcher.by_length(rows):
                for part, results in self._score(batch):
                    parts.append(part.chunk._replace(values=dict(results.outputs)))
                    result_bytes += sum(_values(output).array.nbytes for output in results.outputs.values())
        except (StatusError, InputError):
            return None
        self._rows_at_once = max(_MAX_HELD_BYTES * len(rows) // max(result_bytes, 1), self._batcher.batch_size)
        return parts


def _values(output: Tensor | RaggedRows) -> Tensor:
    return output.values if isinstance(output, RaggedRows) else output


def _in_row_order(window: FeedBatch, parts: Sequence[RowChunk]) -> Iterator[Scored]:
    """Yield the results in `parts` in the order of the rows: together if they have one shape, or else row by row."""
    layouts = [(list(part.values), part.layout()) for part in parts]
    if all(layout == layouts[0] for layout in layouts):
        ordered = [merged.take(np.argsort(merged.numbers)) for merged in rebatch(parts, len(window))]
    else:
        ordered = [part.slice(at, at + 1) for part in parts for at in range(part.size)]
        ordered.sort(key=lambda row: int(row.numbers[0]))
    for chunk in ordered:
        outputs = {name: each for name, each in chunk.values.items() if not isinstance(each, VariableShapeRows)}
        batch = window.take(np.searchsorted(window.row_numbers, chunk.numbers))
        yield batch, ResultBatch(Tensor(INT64, chunk.numbers), chunk.kept, outputs)


def with_decoded_outputs(results: ResultBatch, tokenizer: TextTokenizer) -> ResultBatch:
    """Return `results` with text in place of each output that holds integers."""
    integers = {name: each for name, each in results.outputs.items() if _values(each).dtype.kind == "int"}
    if not integers:
        raise InputError(f"--decode turns token ids into text, and there are no integers in {listed(results.outputs)}")
    decoded = {name: _decode(output, tokenizer) for name, output in integers.items()}
    return results._replace(outputs={**results.outputs, **decoded})


def _decode(output: Tensor | RaggedRows, tokenizer: TextTokenizer) -> Tensor | RaggedRows:
    """Decode the innermost lists of an output. One with a single id for each row gives a token for each."""
    if isinstance(output, Tensor):
        return tokenizer.decode(output, separately=len(output.shape) == 1)
    ids = output.values
    if len(ids.shape) > 1:
        return output._replace(values=tokenizer.decode(ids))
    *outer, innermost = output.splits
    lists = [ids.rows(slice(start, stop)) for start, stop in pairwise(innermost)]
    texts = string_tensor([tokenizer.decode(each).array.item() for each in lists], (len(lists),))
    return RaggedRows(texts, outer) if outer else texts
