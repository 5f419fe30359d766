"""The API's `Session`. Each method converts its arguments, and calls the same task as the command of its name."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

from tfsh._api import arguments
from tfsh._api.arguments import (
    Feeds,
    Names,
    Path,
    ReadingOptions,
    as_arrays,
    as_names,
    make_request,
)
from tfsh._api.calls import CallRunner, deferring_interrupts
from tfsh._api.partial import PartialRun
from tfsh._api.reports import ReportMethods
from tfsh._errors import InputError
from tfsh._formats.tokenizer import TextTokenizer, open_tokenizer
from tfsh._graph.dtypes import STRING, TensorSpec
from tfsh._runtime.client import Client
from tfsh._runtime.workspace import Workspace
from tfsh._tasks.run import PendingRun
from tfsh._tasks.state import elements
from tfsh._tasks.state.queues import persistent_queue
from tfsh._values.conform import from_python
from tfsh._values.tensor import Array, Tensor

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack

    from tfsh._tasks.batches.reader import DataSource

_PARTIAL_RUN_NUMBERS = itertools.count(1)


class Session(ReportMethods):
    """An open model, from `tfsh.open`. Any number of threads may use it at once.

    A value is a numpy array, anything with `__dlpack__`, or plain numbers, strings and lists of them. A dict, or a list
    of them, feeds an input that parses tf.Examples.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(CallRunner(workspace))

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the TensorFlow worker process. Calls in progress on other threads end with an error."""
        self._runner.close()

    def run(
        self,
        fetches: Names = None,
        feeds: Feeds = None,
        *,
        targets: Names = None,
        repeat: int | None = 1,
        carry: Mapping[str, str] | None = None,
        data: Path | None = None,
        frame: int | None = None,
        hop: int | None = None,
        decode: bool = False,
        on_batch: Callable[[dict[str, Array]], object] | None = None,
        sig: str | None = None,
        timeout: float | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> dict[str, Array]:
        """Run the model, and return the fetched arrays by name. With no fetch or target, fetch its outputs.

        It runs `repeat` times, or with None until its input ends, and returns the last results. With `data` it runs
        each batch once in each of `repeat` passes, and gives each batch's results to `on_batch`.
        """
        if repeat is not None and repeat < 1:
            raise InputError(f"repeat is a number of at least 1, or None, not {repeat}")
        tokenizer = reading.get("tokenizer")
        if data is None:
            if (frame, hop, on_batch) != (None, None, None):
                raise InputError("frame, hop and on_batch need data")
            arguments.optional_dataset(None, {**reading, "tokenizer": None})  # `decode` uses the tokenizer

            def run_on_feeds(client: Client) -> Mapping[str, Tensor]:
                request = make_request(client, fetches, feeds, targets, sig, timeout)
                decoder = _tokenizer(client, tokenizer) if decode else None
                pending = PendingRun(client, request, carry=carry)
                outputs = pending.perform(repeat).outputs
                return decoder.decode_results(outputs, pending.single_tokens(outputs)) if decoder else outputs

            return as_arrays(self._runner.run(run_on_feeds))
        from tfsh._tasks.run_data import BatchRunDocument, run_over_data

        rows = _streamed(arguments.dataset(data, reading), frame, hop, carry)

        def run_on_data(client: Client) -> Mapping[str, Tensor]:
            decoder = _tokenizer(client, tokenizer) if decode else None

            def finish(outputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
                one_per_row = [name for name, tensor in outputs.items() if len(tensor.shape) == 1]
                return decoder.decode_results(outputs, one_per_row) if decoder else outputs

            def report(step: BatchRunDocument) -> None:
                if on_batch is not None:
                    on_batch(as_arrays(finish(step["outputs"])))

            request = make_request(client, fetches, feeds, targets, sig, timeout)
            return finish(run_over_data(client, request, rows, report, epochs=repeat)["outputs"])

        return as_arrays(self._runner.run(run_on_data))

    def tokens(
        self,
        text: str | Sequence[str],
        pair: str | Sequence[str] | None = None,
        *,
        tokenizer: Path | None = None,
        sig: str | None = None,
    ) -> dict[str, Array]:
        """Return the feeds for a text, or a padded batch of them: the token ids, and any mask and token types."""
        from tfsh._feeds.token_feeds import model_token_feeds, texts_to_encode, token_ids_input

        def work(client: Client) -> Mapping[str, Tensor]:
            given = [text] if pair is None else [text, pair]
            texts = texts_to_encode([from_python(each, TensorSpec(STRING), "text") for each in given])
            names = client.names(sig)
            ids_name = token_ids_input({name: port.spec for name, port in names.inputs.items()})
            return model_token_feeds(names, ids_name, texts, _tokenizer(client, tokenizer))

        return as_arrays(self._runner.run(work))

    def score(
        self,
        data: Path | pa.Table | pa.RecordBatch,
        fetches: Names = None,
        feeds: Feeds = None,
        *,
        keep: Names = None,
        skip_bad: bool = False,
        carry: Mapping[str, str] | None = None,
        frame: int | None = None,
        hop: int | None = None,
        decode: bool = False,
        sig: str | None = None,
        timeout: float | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Generator[dict[str, Array], None, None]:
        """Run the model on the rows of a file, folder, glob or Arrow table, and yield each batch's arrays, in order."""
        from tfsh._tasks.score.arrow import with_arrow_rows
        from tfsh._tasks.score.task import score

        if isinstance(data, (str, os.PathLike)):
            rows = arguments.dataset(data, reading)
        else:
            rows = with_arrow_rows(arguments.dataset("", reading), data)
        rows = _streamed(rows, frame, hop, carry)
        runner = self._runner

        def begin(client: Client) -> Generator[dict[str, Array], None, None]:
            request = make_request(client, fetches, feeds, None, sig, timeout)
            with (
                client.workspace.command(),
                closing(score(client, request, rows, keep=as_names(keep), skip_bad=skip_bad, decode=decode)) as batches,
            ):
                for scored in batches:
                    yield scored.arrays()

        with closing(begin(runner.new_client())) as results:
            while (result := runner.run(lambda client: next(results, None))) is not None:
                yield result

    def score_shards(
        self,
        data: Path,
        folder: Path,
        fetches: Names = None,
        feeds: Feeds = None,
        *,
        resume: bool = False,
        force: bool = False,
        dask: str | None = None,
        keep: Names = None,
        label: str | None = None,
        skip_bad: bool = False,
        top: int | None = None,
        softmax: bool = False,
        labels: Sequence[str] | None = None,
        decode: bool = False,
        sig: str | None = None,
        timeout: float | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> arguments.Document:
        """Write a Parquet file into `folder` for each shard of `data`, and return the totals.

        With `top`, only that many of each row's best classes are written, under the names in `labels`.
        """
        from tfsh._tasks.score.sharded.task import score_to_folder
        from tfsh._tasks.score.task import ScoreOptions

        if softmax and top is None:
            raise InputError("softmax applies to the best classes", "add top=K")
        rows = arguments.dataset(data, reading)
        options = ScoreOptions(list(as_names(keep)), label, skip_bad, top, softmax, decode, labels)

        def work(client: Client) -> arguments.Document:
            request = make_request(client, fetches, feeds, None, sig, timeout)
            target = arguments.absolute_path(folder)
            totals = score_to_folder(client, request, rows, target, options, force=force, resume=resume, dask=dask)
            return arguments.as_json(totals)

        return self._runner.run(work)

    def call(
        self,
        function: str,
        arguments: Sequence[object] | Mapping[str, object] = (),
        *,
        attrs: Mapping[str, object] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """Call a function with arguments in order or by name. A type attribute is given by its dtype's name."""
        from tfsh._api.function_call import call

        return as_arrays(self._runner.run(lambda client: call(client, function, arguments, attrs or {}, timeout)))

    def grad(
        self,
        y: str,
        wrt: str | Sequence[str],
        feeds: Feeds = None,
        *,
        dy: object = None,
        consume: bool = False,
        sig: str | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """Return the gradient of the sum of `y`, weighted by `dy`, for each tensor or variable in `wrt`, by name."""
        from tfsh._tasks.compute.grad.task import grad

        def work(client: Client) -> dict[str, Array]:
            weights = None if dy is None else partial(from_python, dy)
            request = make_request(client, None, feeds, None, sig, timeout)
            found = grad(client, y, as_names(wrt), request, dy=weights, consume=consume)
            return as_arrays(found["outputs"])

        return self._runner.run(work)

    def partial_run(
        self, fetches: Names = None, feeds: Names = None, *, targets: Names = None, sig: str | None = None
    ) -> PartialRun:
        """Start a partial run that will fetch `fetches` and be fed `feeds`.

        By default these are the model's outputs, and the inputs that they need.
        """
        from tfsh._tasks.state.partial import setup

        name = f"number {next(_PARTIAL_RUN_NUMBERS)}"
        fed = None if feeds is None else as_names(feeds)
        self._runner.run(
            lambda client: setup(client, as_names(fetches), fed, targets=as_names(targets), name=name, sig=sig)
        )
        return PartialRun(self._runner, name, sig)

    def start_queue_runners(self) -> None:
        """Start the MetaGraph's queue runners in the background. They stop when their input ends, or with `close`."""
        from tfsh._tasks.state.queue_runners import start_queue_runners

        self._runner.run(start_queue_runners)

    def enqueue(self, queue: int | str, *values: object, timeout: float | None = None) -> None:
        """Add one element to a queue, with a value for each component. If this raises, nothing was added."""

        def work(client: Client) -> None:
            found = persistent_queue(client, str(queue), "enqueue")
            with deferring_interrupts(client.cancel):
                elements.enqueue(client, found, [partial(from_python, each) for each in values], timeout=timeout)

        self._runner.run(work)

    def dequeue(self, queue: int | str, *, timeout: float | None = None) -> Any:
        """Remove and return a queue's next element: an array, or a tuple of them for several components.

        If this raises, no element was lost.
        """
        taken: list[elements.DequeuedDocument] = []

        def work(client: Client) -> None:
            found = persistent_queue(client, str(queue), "dequeue")
            with deferring_interrupts(client.cancel):
                elements.dequeue(client, found, taken.append, timeout=timeout)

        self._runner.run(work)
        components = tuple(tensor.array for tensor in taken[0]["elements"][0])
        return components[0] if len(components) == 1 else components


def _tokenizer(client: Client, path: Path | None) -> TextTokenizer:
    return open_tokenizer(arguments.optional_path(path), client.loaded.model)


def _streamed(rows: DataSource, frame: int | None, hop: int | None, carry: Mapping[str, str] | None) -> DataSource:
    """Add to a data set how it is cut into frames, and which state passes from run to run."""
    from tfsh._formats.stream.frames import frame_settings

    return rows._replace(frames=frame_settings(frame, hop), carry=carry or {})
