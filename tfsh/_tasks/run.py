"""Run a model once or repeatedly, with or without a trace."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from tfsh._errors import Error, InputError, Interrupted, StatusError, TensorFlowError, TimedOut, counted
from tfsh._model.composites import CompositeSpec, composite_outputs
from tfsh._notes import note, notes_to
from tfsh._runtime.client import Client
from tfsh._runtime.session.plain_run import running_copy
from tfsh._runtime.session.repeating import repeat_plan
from tfsh._runtime.session.tracing import RecordedTrace, traced_run
from tfsh._tasks.request import PreparedRun, RunRequest
from tfsh._tasks.runners.any_runtime import prepare_any

if TYPE_CHECKING:
    from tfsh._tasks.carry import CarriedState
    from tfsh._tasks.rest_call import RestCall
    from tfsh._values.tensor import Tensor

    _Outcome = tuple[dict[str, Tensor], RecordedTrace | None, list[str]]  # outputs, trace, and notes on the outputs


class RunOutputs(NamedTuple):
    """The outputs of the last run.

    A run cannot be undone, so an error that comes after it, as in saving the trace, is returned in `failure`.
    """

    outputs: dict[str, Tensor]
    response: str | None = None  # as TF Serving would send it
    failure: InputError | None = None


def run(client: Client, request: RunRequest) -> RunOutputs:
    """Check the request, run it once, and return its outputs."""
    return PendingRun(client, request).perform()


class PendingRun:
    """A run that has been checked and has its feeds, but has not begun.

    `also` names extra fetches, which are skipped if the model lacks them. `trace` is the file to write a trace to, and
    `rest` asks for the response that TF Serving would send. `carry` maps inputs to the outputs that feed them in the
    next run.
    """

    def __init__(
        self,
        client: Client,
        request: RunRequest,
        *,
        also: Sequence[str] = (),
        generate: bool = False,
        trace: str | None = None,
        force: bool = False,
        rest: bool = False,
        carry: Mapping[str, str] | None = None,
    ) -> None:
        if client.accept_converted() and (trace is not None or rest):
            raise InputError(f"{'--rest' if rest else '--trace'} needs a TensorFlow model, and this one is converted")
        self._state = _carried_state(client, request, carry) if carry else None
        if self._state:
            request = self._state.request
        self._client = client
        self._request = request
        self._trace = trace
        self._force = force
        self._rest = _rest_call(client, request) if rest else None
        if self._rest:
            request = self._rest.request
        if trace is not None:
            from tfsh._tasks.measure.trace.files import check_trace_file

            check_trace_file(client, trace, force)
        self._prepared = prepare_any(
            client, _also_fetching(client, request, also) if also else request, generate=generate
        )
        self._prepared.plan.resolved.refuse_guessed_effects()
        if self._state:
            self._state.widen_zeros(self._prepared.feeds, self._prepared.plan.feed_specs)
        if self._rest and isinstance(self._prepared, PreparedRun):
            self._rest.check_feeds(self._prepared)

    @property
    def fetches(self) -> list[str]:
        """The names of the outputs that the run will return."""
        fetches = list(self._prepared.plan.fetches)
        return self._state.shown(fetches) if self._state else fetches

    @property
    def composites(self) -> dict[str, CompositeSpec]:
        """The ragged and sparse outputs, except those whose values tensor was fetched by name."""
        outputs = composite_outputs(self._prepared.names)
        return {name: composite for name, composite in outputs.items() if composite.values not in self._request.fetches}

    @property
    def glob_matches(self) -> int:
        """The number of fetches that a glob matched, not counting the parts of ragged and sparse outputs."""
        return len(
            self._prepared.plan.resolved.wildcard_fetches.difference(
                *(composite.parts for composite in self.composites.values())
            )
        )

    def single_tokens(self, outputs: Mapping[str, Tensor]) -> list[str]:
        """Return the outputs that hold one value for each row of the batch, as a step of a decoding loop does."""
        batch_sizes = {feed.shape[0] for feed in self._prepared.feeds.values() if len(feed.shape) > 1}
        selectors = self._prepared.plan.resolved.selectors
        found = []
        for name, tensor in outputs.items():
            row_shape = tensor.shape[selectors.get(name, ()).count(None) :]  # without the axes of stacked iterations
            if len(row_shape) == 1 and row_shape[0] in batch_sizes:
                found.append(name)
        return found

    def perform(self, repeat: int | None = 1, *, needs_results: bool = False) -> RunOutputs:
        """Run `repeat` times, or with None until a queue or a dataset is exhausted, and return the last outputs.

        With `needs_results`, it is an error if the input is exhausted before the first run.
        """
        self._client.start_clock(self._request.timeout)
        if repeat == 1:
            outputs, recording, notes = self._run_once(self._trace is not None)
        else:
            outputs, recording, notes = self._run_repeatedly(
                repeat, needs_results or self._rest is not None or self._trace is not None
            )
        note(*notes)
        response = None
        try:
            if self._rest:
                response = self._rest.response(self._prepared.feeds, outputs)
            if self._trace is not None and recording is not None:
                _save_trace(self._client, self._trace, recording, self._force)
        except InputError as error:
            return RunOutputs(outputs, response, error)
        return RunOutputs(outputs, response)

    def _run_repeatedly(self, repeat: int | None, needs_results: bool) -> _Outcome:
        client = self._client
        runs_shown = 0
        with client.progress("running", repeat) as advance:

            def report(runs: int) -> None:
                nonlocal runs_shown
                advance(runs - runs_shown)
                runs_shown = runs
                client.count_runs(runs)

            are_alike = self._trace is None and self._state is None and isinstance(self._prepared, PreparedRun)
            repeat_runs = self._repeat_in_worker if are_alike else self._repeat_one_by_one
            last, error = repeat_runs(repeat, report)
        if error is not None:
            _end_early(client, error, runs_shown, may_run_out=repeat is None and (runs_shown > 0 or not needs_results))
        return last

    def _repeat_in_worker(self, repeat: int | None, report: Callable[[int], None]) -> tuple[_Outcome, Error | None]:
        """Run repeatedly, and return the last run's outcome and the error that ended the runs, if any."""
        assert isinstance(self._prepared, PreparedRun)
        plan, feeds = self._prepared.plan, self._prepared.feeds
        runs, results, error = repeat_plan(plan, feeds, repeat, self._client.cancel, report)
        if not runs or isinstance(error, (Interrupted, TimedOut)):
            return ({}, None, []), error
        notes: list[str] = []
        with notes_to(notes.append):
            return (plan.name_results(feeds, results, note_gaps=True), None, notes), error

    def _repeat_one_by_one(self, repeat: int | None, report: Callable[[int], None]) -> tuple[_Outcome, Error | None]:
        """Like `_repeat_in_worker`, for runs that are not all alike, or that TensorFlow does not make."""
        last: _Outcome = {}, None, []
        for done in itertools.count() if repeat is None else range(repeat):
            try:
                self._client.cancel.check()
                last = self._run_once(self._trace is not None and repeat in (None, done + 1))
            except (TensorFlowError, Interrupted, TimedOut) as error:
                return last, error
            report(done + 1)
        return last, None

    def _run_once(self, traced: bool) -> _Outcome:
        client, plan, state = self._client, self._prepared.plan, self._state
        feeds = state.feed(self._prepared.feeds) if state else self._prepared.feeds
        notes: list[str] = []
        recording = None
        with notes_to(notes.append):  # of repeated runs, only the last one's are shown
            if traced and isinstance(self._prepared, PreparedRun):
                recording, outputs = traced_run(self._prepared.plan, feeds, client.cancel, note_gaps=True)
                client.recent.trace = recording
            elif plan.resolved.copied_calls and isinstance(self._prepared, PreparedRun):
                with running_copy(self._prepared.plan, feeds, client.cancel, is_uncompiled=True):
                    outputs = plan.run(feeds, client.cancel, note_gaps=True)
            else:
                outputs = plan.run(feeds, client.cancel, note_gaps=True)
        return state.update(outputs, plan.feed_specs) if state else outputs, recording, notes


def _carried_state(client: Client, request: RunRequest, carry: Mapping[str, str]) -> CarriedState:
    from tfsh._tasks.carry import CarriedState

    return CarriedState(client, request, carry)


def _end_early(client: Client, error: Error, runs: int, *, may_run_out: bool) -> None:
    """Raise the error that ended a series of runs, unless the input ran out and `may_run_out`."""
    if may_run_out and isinstance(error, StatusError) and error.code == "OUT_OF_RANGE":
        note(f"ended after {counted(runs, 'run')}: {error.message}")
        return
    if runs and not (client.in_background and isinstance(error, Interrupted)):  # `cancel` gives the count itself
        error.hint = "\n".join(filter(None, [f"after {counted(runs, 'run')}", error.hint]))
    raise error


def _rest_call(client: Client, request: RunRequest) -> RestCall:
    from tfsh._tasks.rest_call import RestCall

    return RestCall(client.names(request.sig, running=True), request)


def _also_fetching(client: Client, request: RunRequest, wanted: Sequence[str]) -> RunRequest:
    """Add to the request's fetches those of `wanted` that the model has. The caller reports the others."""
    names, found = client.names(request.sig, running=True), []
    for name in wanted:
        with suppress(InputError):
            client.loaded.resolve(names, [name], [])
            found.append(name)
    if not found:
        return request
    own = request.fetches or (() if request.targets or names.signature is None else names.outputs)
    return request._replace(fetches=list(dict.fromkeys([*own, *found])))


def _save_trace(client: Client, path: str, recording: RecordedTrace, force: bool) -> None:
    from tfsh._tasks.measure.trace.files import write_trace

    try:
        write_trace(client, path, recording, force)
    except InputError as error:
        error.hint = "the trace is kept: meta -o FILE"
        raise
