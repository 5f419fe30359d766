"""Run a model on every row of a data set, and yield the results or write them to a file."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import cache
from typing import NamedTuple

import numpy as np

from tfsh._errors import Error, InputError, listed
from tfsh._formats.stream.file_writers import format_for, open_writer
from tfsh._formats.stream.result_batch import ResultBatch, ResultWriter, as_array, with_top_classes
from tfsh._formats.tables.arrow import splits_from_lengths
from tfsh._formats.tables.column_batch import RaggedRows
from tfsh._graph.dtypes import INT64, STRING
from tfsh._notes import current_receiver, inherit_receiver, notes_to
from tfsh._runtime.client import Client
from tfsh._runtime.store import check_file, write_file
from tfsh._tasks.batches.batch import FeedBatch
from tfsh._tasks.batches.labels import LABELS_KEY, LabelColumn, LabelMetrics, MetricsDocument
from tfsh._tasks.batches.reader import BatchReader, DataSource, data_tokenizer, open_batches
from tfsh._tasks.batches.text_batching import TextBatcher
from tfsh._tasks.request import RunRequest
from tfsh._tasks.score.carrying import CarryingScorer
from tfsh._tasks.score.row_independence import OutputColumns, RowIndependenceProbe
from tfsh._tasks.score.text import LengthSortedScorer, with_decoded_outputs
from tfsh._text import quoted
from tfsh._values.composite_value import CompositeValue, join_composites
from tfsh._values.tensor import Array, Tensor


class ScoreDocument(MetricsDocument):
    """The summary of a `score` command."""

    rows: int  # the number that were written
    skipped: int


class ScoreOptions(NamedTuple):
    """The options that say what is written for each row."""

    keep: Sequence[str] = ()  # the columns to copy
    label: str | None = None  # the column with the correct answers
    skip_bad: bool = False
    top: int | None = None  # write only this many of each row's best classes
    softmax: bool = False  # write their probabilities
    decode: bool = False  # write token ids as text
    labels: Sequence[str] | None = None  # the names of the classes


class ScoredBatch(NamedTuple):
    """A batch of rows with the model's results for them."""

    batch: FeedBatch
    results: ResultBatch
    may_skip_rows: bool  # if so, the results need a column of row numbers

    def arrays(self) -> dict[str, Array]:
        """Return the outputs and the kept columns by name, with the rows along the first axis."""
        return {name: as_array(column) for name, column in self.results.columns(numbered=self.may_skip_rows).items()}


def score(
    client: Client,
    request: RunRequest,
    data: DataSource,
    *,
    keep: Sequence[str] = (),
    skip_bad: bool = False,
    decode: bool = False,
) -> Generator[ScoredBatch, None, None]:
    """Yield the results a batch at a time, in the order of the rows. With `decode`, token ids become text."""
    client.accept_converted()
    tokenizer = data_tokenizer(client, data) if decode else None
    with (
        open_batches(client, request, _for_scoring(data), keep=keep, skip_bad=skip_bad) as reader,
        closing(_score_batches(client, request, data, reader, skip_bad)) as batches,
    ):
        for scored in batches:
            yield scored._replace(results=with_decoded_outputs(scored.results, tokenizer)) if tokenizer else scored


def score_to_file(
    client: Client, request: RunRequest, data: DataSource, output: str, options: ScoreOptions, *, force: bool = False
) -> ScoreDocument:
    """Score every row into the file `output`, which appears only if all are written."""
    extension = format_for(output)
    check_file(client, output, force)
    with write_file(client, output, force) as file, open_writer(extension, file, options.skip_bad) as write:
        return score_into(client, request, data, write, options)


def score_into(
    client: Client,
    request: RunRequest,
    data: DataSource,
    write: ResultWriter,
    options: ScoreOptions,
    *,
    may_skip_all: bool = False,
) -> ScoreDocument:
    """Score every row, and pass each batch's results to `write` in another thread while the next batch runs.

    It is an error if every row is skipped, unless `may_skip_all`.
    """
    client.accept_converted()
    label_column = None
    measured_output = ""
    if options.label is not None:
        label_column, measured_output = _label_column(client, request, options.label, options.labels)
    metrics = LabelMetrics(measured_output)
    tokenizer = data_tokenizer(client, data) if options.decode else None
    keep, skip_bad = options.keep, options.skip_bad

    def measure_and_write(scored: ScoredBatch) -> None:
        if label_column:
            output = scored.results.outputs.get(measured_output)
            expected = scored.batch.chunk.values[LABELS_KEY]
            if not (isinstance(output, Tensor) and isinstance(expected, Tensor)):
                raise InputError(f"--label cannot be compared with {measured_output}, whose rows differ in length")
            metrics.add(output, expected, scored.batch.location)
        results = with_decoded_outputs(scored.results, tokenizer) if tokenizer else scored.results
        write(with_top_classes(results, options.top, options.labels, options.softmax) if options.top else results)

    row_count = 0
    with (
        open_batches(client, request, _for_scoring(data), keep=keep, skip_bad=skip_bad, labels=label_column) as reader,
        closing(_score_batches(client, request, data, reader, skip_bad, may_skip_all=may_skip_all)) as batches,
        ThreadPoolExecutor(1, "writer", initializer=inherit_receiver()) as writer,
    ):
        writing: Future[None] | None = None
        for scored in batches:
            if writing is not None:
                writing.result()
            writing = writer.submit(measure_and_write, scored)
            # Report a failed write at once, as the next rows may be slow to arrive.
            writing.add_done_callback(lambda future: reader.abort(future.exception()))
            if not row_count:
                writing.result()  # if the format cannot hold these results, stop before running more
            row_count += len(scored.batch)
        if writing is not None:
            writing.result()
    return {"rows": row_count, "skipped": reader.skipped, **metrics.document()}


def _for_scoring(data: DataSource) -> DataSource:
    """Have text given in windows to sort. With --carry, have rows given as they are read, to run one at a time."""
    if not data.carry:
        return data._replace(keep_windows=True)
    if data.batch_size not in (None, 1):
        raise InputError("with --carry, each row needs the results of the one before it", "leave out --batch")
    return data._replace(batch_size=None, keep_blocks=True)


def _label_column(
    client: Client, request: RunRequest, label: str, class_names: Sequence[str] | None
) -> tuple[LabelColumn, str]:
    """Return how to read the column `label`, and the name of the output to compare it with."""
    names = client.names(request.sig, running=True)
    endpoints = client.loaded.resolve(names, request.fetches, request.feeds, request.targets).endpoints
    fetches = endpoints.fetches
    if len(fetches) != 1:
        example = f"score DATA {quoted(next(iter(fetches), 'FETCH'))} --label {quoted(label)}"
        raise InputError(
            f"--label needs exactly one output, but the run gives {listed(fetches)}", f"name one: {example}"
        )
    name = next(iter(fetches))
    port = endpoints.names.signature_port(name, "fetch")
    dtype = port.spec.dtype if port and port.spec.dtype else endpoints.names.declared_spec(fetches[name]).dtype
    return LabelColumn(label, dtype == STRING, class_names), name


def _score_batches(
    client: Client,
    request: RunRequest,
    data: DataSource,
    reader: BatchReader,
    skip_bad: bool,
    *,
    may_skip_all: bool = False,
) -> Generator[ScoredBatch, None, None]:
    """Run every batch of `reader`, showing progress."""
    if not reader.runner.outputs:
        raise InputError("there is nothing to fetch", "name a tensor that has a value for each row")
    client.start_clock(request.timeout)
    scorer = _BatchScorer(reader, skip_bad, keep_batches=data.batch_size is not None)
    with client.progress("scoring", reader.total, unit="rows") as advance:
        if reader.text_batcher and not data.carry:
            yield from _score_text(reader, reader.text_batcher, scorer, lambda rows: advance(rows, reader.total))
        else:
            rows_shown = 0
            for batch in reader:
                yield from scorer.score(batch)
                rows_read = int(batch.row_numbers[-1]) + 1  # including the skipped ones
                advance(rows_read - rows_shown, reader.total)
                rows_shown = rows_read
    if reader.first_errors and not (scorer.has_results or may_skip_all):
        first = reader.first_errors[0]
        raise type(first)(f"every row is bad: {first.message}", first.hint, code=first.code)


def _score_text(
    reader: BatchReader, batcher: TextBatcher, scorer: _BatchScorer, advance: Callable[[int], object]
) -> Iterator[ScoredBatch]:
    """Run each window of `reader` in batches of similar length. `advance` is told how many rows each had."""

    def score_batch(batch: FeedBatch) -> Iterator[tuple[FeedBatch, ResultBatch]]:
        yield from ((scored.batch, scored.results) for scored in scorer.score(batch))
        advance(len(batch))

    by_length = LengthSortedScorer(batcher, score_batch)
    for window in reader:
        for rows, results in by_length.score(window):
            yield ScoredBatch(rows, results, scorer.skip_bad)


class _BatchScorer:
    """Runs batches, reports their bad rows to the reader, and gives each warning about them once."""

    def __init__(self, reader: BatchReader, skip_bad: bool, *, keep_batches: bool) -> None:
        self.has_results = False
        self._reader = reader
        self.skip_bad = skip_bad
        self._note_once = cache(current_receiver())
        self._carrying = CarryingScorer(reader, self._run_feeds, _columns_by_name) if reader.state.is_used else None
        self._probe = RowIndependenceProbe(_run_for_columns, keep_batches=keep_batches)

    def score(self, batch: FeedBatch) -> Iterator[ScoredBatch]:
        """Yield the results of a batch: at once, or in parts if the model fails on the whole or mixes its rows."""
        if self._carrying:
            yield from (self._scored(part, outputs) for part, outputs in self._carrying.score(batch))
            return
        if self._probe.needs_single_rows and batch.can_split:
            for index in range(len(batch)):
                yield from self.score(batch.slice(index, index + 1))
            return
        was_split = False
        has_bad_rows = False
        for part, results in batch.bisect_failures(self._run):
            was_split = part is not batch
            if isinstance(results, Error):
                has_bad_rows = True
                error = batch.locate_error(part, results, None if self.skip_bad else self._run)
                self._reader.report_bad_rows(error, len(part))
                continue
            outputs = dict(_output_columns(part, results))
            if not self._probe.accepts(part, outputs):
                yield from self.score(part)
                continue
            yield self._scored(part, outputs)
        if was_split and not has_bad_rows:
            self._note_once("the model failed on a batch but on none of its parts; --batch 1 may be quicker")

    def _scored(self, rows: FeedBatch, outputs: dict[str, Tensor | RaggedRows]) -> ScoredBatch:
        self.has_results = True
        return ScoredBatch(rows, ResultBatch(Tensor(INT64, rows.row_numbers), rows.chunk.kept, outputs), self.skip_bad)

    def _run_feeds(self, feeds: Mapping[str, Tensor]) -> dict[str, Tensor]:
        with notes_to(self._note_once):
            return self._reader.runner.run(feeds)

    def _run(self, batch: FeedBatch) -> dict[str, Tensor]:
        with notes_to(self._note_once):
            return batch.runner.run(batch.feeds)


def _run_for_columns(batch: FeedBatch) -> OutputColumns:
    return dict(_output_columns(batch, batch.runner.run(batch.feeds)))


def _columns_by_name(batch: FeedBatch, results: Mapping[str, Tensor]) -> dict[str, Tensor | RaggedRows]:
    return dict(_output_columns(batch, results))


def _output_columns(batch: FeedBatch, results: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor | RaggedRows]]:
    """Yield a run's results as named columns. The components of a ragged or sparse output are combined."""
    composites = batch.runner.composite_outputs
    combined = join_composites(composites, results)
    composite_of = {component: name for name in combined for component in composites[name].parts}
    for name, tensor in results.items():
        composite_name = composite_of.get(name)
        if composite_name is None:
            yield name, batch.per_row(name, tensor)
        elif name == composites[composite_name].values:
            yield from _composite_columns(batch, composite_name, combined[composite_name])


def _composite_columns(batch: FeedBatch, name: str, value: CompositeValue) -> Iterator[tuple[str, RaggedRows]]:
    """Yield a ragged output as a column of lists, or a sparse one as two: each row's indices, and its values."""
    if value.shape[:1] != (batch.padded_size,):
        raise InputError(f"{name} has no row axis: it is {value}", "name the tensors to fetch")
    unpadded_rows = np.arange(len(batch))
    if value.kind == "ragged":
        yield (
            name,
            RaggedRows(value.values, [splits.astype(np.int64) for splits in value.structure]).take(unpadded_rows),
        )
        return
    indices = value.structure[0]
    order = np.argsort(indices[:, 0], kind="stable")
    row_splits = [splits_from_lengths(np.bincount(indices[:, 0], minlength=batch.padded_size))]
    indices_in_row = indices[order, 1] if indices.shape[1] == 2 else indices[order, 1:]
    values = value.values.rows(order)
    yield f"{name}.indices", RaggedRows(Tensor(INT64, indices_in_row), row_splits).take(unpadded_rows)
    yield f"{name}.values", RaggedRows(values, row_splits).take(unpadded_rows)
