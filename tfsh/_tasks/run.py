"""Run a model: once or again and again, with a trace or without."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from tfsh._errors import InputError, Interrupted, StatusError, TensorFlowError, TimedOut, counted
from tfsh._model.wiring import Wiring
from tfsh._runtime.client import Client
from tfsh._runtime.session.tracing import Recording, traced_run
from tfsh._tasks.request import Prepared, RunRequest, prepare

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


class Ran(NamedTuple):
    """What the last run gave. `Expected.judge` holds the outputs against values that they must have."""

    outputs: dict[str, Tensor]
    recording: Recording | None = None


def run(
    client: Client, request: RunRequest, *, repeat: int | None = 1, trace: bool = False, generate: bool = False
) -> Ran:
    """With no number for `repeat`, until a queue or a dataset runs out."""
    prepared = prepare(client, request, generate=generate)
    return run_prepared(client, prepared, timeout=request.timeout, repeat=repeat, trace=trace)


def also_fetching(client: Client, request: RunRequest, wanted: Sequence[str]) -> RunRequest:
    """`request`, also fetching those of `wanted` that the model has. Any other is left for the caller to miss."""
    if not wanted:
        return request
    names, found = client.names(request.sig, running=True), []
    for name in wanted:
        with suppress(InputError):
            Wiring(names, [name], [], loops=True)
            found.append(name)
    if not found:
        return request
    own = request.fetches or (() if request.targets or names.signature is None else names.outputs)
    return request._replace(fetches=list(dict.fromkeys([*own, *found])))


def run_prepared(
    client: Client,
    prepared: Prepared,
    *,
    timeout: float | None = None,
    repeat: int | None = 1,
    trace: bool = False,
    needs_results: bool = False,
) -> Ran:
    """For a caller that looks at the plan first. With `needs_results`, running out before the first run is an error."""
    cancel = client.start_clock(timeout)
    if repeat == 1:
        return _once(client, prepared, trace, client.note)
    last = Ran({})
    is_job = client.recent is not client.workspace.recent
    with client.progress("running", repeat) as advance:
        for done in itertools.count() if repeat is None else range(repeat):
            traced = trace and repeat in (None, done + 1)
            try:
                cancel.check()
                last = _once(client, prepared, traced)
            except (TensorFlowError, Interrupted, TimedOut) as error:
                ran_out = repeat is None and isinstance(error, StatusError) and error.code == "OUT_OF_RANGE"
                if ran_out and (done or not (needs_results or trace)):
                    client.note(f"ended after {counted(done, 'run')}: {error.message}")
                    break
                if done and not (is_job and isinstance(error, Interrupted)):  # `cancel` gives the count itself
                    error.hint = "\n".join(filter(None, [f"after {counted(done, 'run')}", error.hint]))
                raise
            advance()
            client.count_runs(done + 1)
    return last


def _once(client: Client, prepared: Prepared, trace: bool, note: Callable[[str], None] | None = None) -> Ran:
    if not trace:
        return Ran(prepared.plan.run(prepared.feeds, client.cancel, note))
    recording, outputs = traced_run(prepared.plan, prepared.feeds, client.cancel)
    client.recent.trace = recording
    return Ran(outputs, recording)
