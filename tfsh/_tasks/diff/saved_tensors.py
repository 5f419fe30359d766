"""Compare a model with the tensors that another program saved, or two such files with each other."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from tfsh._errors import InputError, listed, unknown_name_error
from tfsh._graph.dtypes import TensorSpec
from tfsh._model.read.saved_tensors import is_tensor_file
from tfsh._model.resolve.run import declared_feed
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._tasks.diff.classes import refuse_unknown_classes
from tfsh._tasks.diff.conversion_pair import ConversionPair, runtimes_of, unchanged_model
from tfsh._tasks.diff.options import ComparisonOptions
from tfsh._tasks.diff.outputs import OutputComparison, compare_on_feeds
from tfsh._tasks.diff.pair import TwoModelExecutor
from tfsh._tasks.request import RunRequest
from tfsh._tasks.runners.any_runtime import other_model, prepare_any, runner_of
from tfsh._tasks.runners.ports import InputPairing, match_by_name
from tfsh._tasks.runners.saved_runner import SavedRunner, read_saved_tensors
from tfsh._values.conform import conform
from tfsh._values.tensor import Tensor

if TYPE_CHECKING:
    pass


def compare_with_saved(
    client: Client, other: str, request: RunRequest, options: ComparisonOptions, given: Mapping[str, str]
) -> tuple[OutputComparison, list[str]]:
    """Compare a file of tensors with a model or another file. The model is the reference, whichever side it is on."""
    path = client.model.source.path
    if client.model.source.format != "tensors":
        return _compare_model_with_file(client, other, request, options, given)
    if not is_tensor_file(other):
        with other_model(client, other) as model:
            return _compare_model_with_file(model, path, request, options, {b: a for a, b in given.items()})
    if request.feeds or request.files:
        raise InputError("two files of tensors take no feeds")
    a, b = read_saved_tensors(client, path), read_saved_tensors(client, other)
    for name in request.fetches:
        if name not in a:
            raise unknown_name_error(f"tensor in {path}", name, a)
    first = SavedRunner({name: a[name] for name in request.fetches or a})
    executor = TwoModelExecutor(f"in {other}", client.cancel)
    no_inputs = InputPairing({}, {}, {})
    pair = ConversionPair(first, SavedRunner(b), executor, no_inputs, given=given, seed=None, needs_all_outputs=True)
    pair.pairs_by_value = False  # nothing says which tensor comes from which
    refuse_unknown_classes(pair, options.classes)
    return compare_on_feeds(pair, {}, options), []


def _compare_model_with_file(
    client: Client, path: str, request: RunRequest, options: ComparisonOptions, given: Mapping[str, str]
) -> tuple[OutputComparison, list[str]]:
    saved = read_saved_tensors(client, path)
    names = client.names(request.sig, running=True)
    saved_inputs = match_by_name(names.inputs, saved, given)
    saved = {next((ours for ours, key in saved_inputs.items() if key == name), name): saved[name] for name in saved}
    request = _feeding_saved_inputs(client, request, {name: saved[name] for name in saved_inputs}, path)
    outputs = match_by_name(request.fetches or names.outputs, saved, given).values()
    inner = [
        name
        for name in saved
        if name not in saved_inputs and name not in outputs and _has_tensor(client, request, name)
    ]
    if inner and not request.fetches and len(inner) + len(saved_inputs) == len(saved):
        request = request._replace(fetches=inner)  # the file has none of the outputs
    with unchanged_model(client, request) as first:
        prepared = prepare_any(first, request)
        _refuse_other_sizes(prepared.feeds, saved, path)
        with closing(runner_of(first, prepared)) as runner:
            pair = ConversionPair(
                runner,
                SavedRunner(saved),
                TwoModelExecutor(f"in {path}", client.cancel),
                InputPairing(runner.inputs, {}, {}),
                given=given,
                seed=request.seed,
                needs_all_outputs=bool(request.fetches),
                reserved=[*saved_inputs, *inner],
            )
            refuse_unknown_classes(pair, options.classes)
            client.start_clock(request.timeout)
            return compare_on_feeds(pair, prepared.feeds, options), runtimes_of(pair)


def _feeding_saved_inputs(client: Client, request: RunRequest, saved: Mapping[str, Tensor], path: str) -> RunRequest:
    """Add the inputs in a file to the feeds, unless they are given, and point out any that have the wrong dtype."""
    names = client.names(request.sig, running=True)
    for name, tensor in saved.items():
        dtype = declared_feed(names, name).dtype
        if dtype and tensor.dtype != dtype and not path.endswith(".json"):
            note(f"{name} is {tensor.dtype} in {path}, but the model takes {dtype}; only tfsh casts it for you")
    unfed = {name: partial(_saved_feed, saved[name]) for name in saved if not (name in request.feeds or request.files)}
    if unfed:
        note(f"fed {listed(unfed)} from {path}")
    return request._replace(feeds={**unfed, **request.feeds})


def _saved_feed(tensor: Tensor, spec: TensorSpec, name: str) -> Tensor:
    """Fit a saved input to its spec. A flat one, as from a dump of bytes, gets the declared shape if that is clear."""
    shape = spec.shape or ()
    row_size = math.prod(size for size in shape if size is not None)
    if len(tensor.shape) == 1 and shape.count(None) <= 1 and row_size:
        fits = tensor.array.size % row_size == 0 if None in shape else tensor.array.size == row_size
        if fits and spec.shape is not None:
            tensor = Tensor(tensor.dtype, tensor.array.reshape([-1 if size is None else size for size in shape]))
    return conform(tensor, spec, name)


def _refuse_other_sizes(feeds: Mapping[str, Tensor], saved: Mapping[str, Tensor], path: str) -> None:
    for name, feed in feeds.items():
        if name in saved and saved[name].array.size != feed.array.size:
            message = f"{name} is {saved[name].spec} in {path}, but the feed is {feed.spec}"
            raise InputError(message, "is it another batch, or were its bytes written in another dtype?")


def _has_tensor(client: Client, request: RunRequest, name: str) -> bool:
    with suppress(InputError):
        client.loaded.resolve(client.names(request.sig, running=True), [name], [])
        return True
    return False
