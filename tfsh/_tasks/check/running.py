"""Make the runs of `check --run`, leaving the user's session unchanged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tfsh._errors import TensorFlowError
from tfsh._library.failures import UnexplainedStatus
from tfsh._model.resolve.run import ResolvedRun
from tfsh._runtime.client import Client
from tfsh._tasks.check.batching import batching_warnings
from tfsh._tasks.check.entries import OUTPUTS
from tfsh._tasks.check.findings import CheckFinding, EntryPoint, ModelDefect
from tfsh._tasks.isolation import isolated
from tfsh._tasks.request import RunRequest, prepare

_DEFAULT_FIX = "fix what the library reports"


@contextmanager
def run_entries(
    client: Client, request: RunRequest, entries: Sequence[EntryPoint], *, consume: bool
) -> Iterator[tuple[Client | None, list[CheckFinding]]]:
    """Run the entries in order in one session, as a server would.

    Yield the client of that session, or None if there is none, and the failures and warnings.
    """
    if not entries:
        yield None, []
        return
    client.cancel.set_timeout(None)
    runner: Client | None
    with ExitStack() as stack:
        try:
            runner = stack.enter_context(isolated(client, _combined_run(client, request, entries), consume=consume))
            runner.session()
        except TensorFlowError as error:
            runner, failures = None, [_failure("loading the model", error, _DEFAULT_FIX, entries)]
        else:
            failures = [failure for entry in entries for failure in _run_entry(runner, request, entry)]
        yield runner, failures


def _request_for(entry: EntryPoint, request: RunRequest) -> RunRequest:
    return request._replace(sig=request.sig if entry.key == OUTPUTS else entry.key)


def _combined_run(client: Client, request: RunRequest, entries: Sequence[EntryPoint]) -> RunRequest | ResolvedRun:
    """Return one run that does all that the entries do. A tensor that one feeds and another computes is not fed."""
    if len(entries) == 1:
        return _request_for(entries[0], request)
    computed = {name for entry in entries for name in client.model.graph.needed(entry.roots, entry.fed)}
    fetches = {str(ref) for entry in entries for ref in entry.roots}
    feeds = {str(ref) for entry in entries for ref in entry.fed if ref.node not in computed}
    return client.loaded.resolve(client.names(request.sig, running=True), sorted(fetches), sorted(feeds))


def _run_entry(client: Client, request: RunRequest, entry: EntryPoint) -> Iterator[CheckFinding]:
    """Run one entry, with generated values for the feeds that were not given."""
    client.cancel.set_timeout(None)
    fix = _DEFAULT_FIX
    try:
        prepared = prepare(client, _request_for(entry, request), generate=True)
        if prepared.generated:
            fix = "if made-up feeds are to blame, give real ones: check --run NAME=VALUE"
        outputs = prepared.plan.run(prepared.feeds, client.start_clock(request.timeout))
        if entry.key != OUTPUTS and client.model.source.format == "savedmodel":
            yield from batching_warnings(prepared, outputs)
    except TensorFlowError as error:
        yield _failure(entry.label or entry.key, error, fix, [entry])


def _failure(what: str, error: TensorFlowError, fix: str, broken: Sequence[EntryPoint]) -> CheckFinding:
    """Return the finding for a failed step. `fix` serves if the error has no advice of its own."""
    message = f"{what} failed: {error.message}"
    if error.hint and isinstance(error, UnexplainedStatus):
        message += f" ({error.hint})"
    elif error.hint:
        fix = error.hint
    return CheckFinding(ModelDefect("run-failed", message, fix, "run"), [], [entry.key for entry in broken])
