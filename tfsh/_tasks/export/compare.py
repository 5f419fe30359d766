"""Run an exported model beside its original, each in a scratch worker, on generated feeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

from tfsh._errors import Error, InputError, TensorFlowError, TimedOut
from tfsh._graph import op_effects
from tfsh._runtime.client import Client
from tfsh._tasks.request import Prepared, RunRequest, as_it_is, prepare
from tfsh._values.compare import compare
from tfsh._values.tensor import Tensor

# Another kernel, such as a convolution in the other layout, adds in another order.
_RTOL, _ATOL = 1e-3, 1e-4
FAILURES = (InputError, TensorFlowError, TimedOut)  # of a model, as Ctrl-C is not
_PATIENCE = 60.0  # seconds for a run, which may loop for ever on generated feeds


class Route(NamedTuple):
    """One run of the result, and how to ask the original for the same."""

    label: str
    sig: str | None
    original_sig: str | None
    outputs: Mapping[str, str]  # the original's name for each of the result's
    inputs: Mapping[str, str]  # likewise, where they differ
    fixed: Mapping[str, Tensor]  # feeds that only the original takes


class Comparison(TypedDict):
    signature: str
    same: bool | None  # None if they could not be compared
    max_abs: float | None
    reason: str | None


class _Unsafe(Error):
    """A run that tfsh does not make unasked."""


def compare_outputs(original: Client, result: Client, route: Route, timeout: float | None) -> Comparison:
    def verdict(same: bool | None, reason: str | None, max_abs: float | None = None) -> Comparison:
        return {"signature": route.label, "same": same, "max_abs": max_abs, "reason": reason}

    try:
        prepared = prepare(result, RunRequest(list(route.outputs), sig=route.sig), generate=True)
    except FAILURES as error:
        return verdict(None, f"the result does not run: {error.message}")
    feeds = {route.inputs.get(name, name): tensor for name, tensor in prepared.feeds.items()}
    readers = {name: as_it_is(tensor) for name, tensor in {**feeds, **route.fixed}.items()}
    request = RunRequest(list(route.outputs.values()), readers, sig=route.original_sig)
    ours = _outcome(result, prepared, timeout)
    if isinstance(ours, _Unsafe):
        return verdict(None, ours.message)
    theirs = attempt(original, request, timeout)
    if isinstance(theirs, Error):
        if isinstance(ours, Error):
            return verdict(None, f"the result fails on generated feeds, as the original does: {ours.message}")
        return verdict(None, "the result runs, and the original does not")
    if isinstance(ours, Error):
        return verdict(False, f"only the original runs: {ours.message}")
    differences = {name: compare(ours[name], theirs[old], _RTOL, _ATOL) for name, old in route.outputs.items()}
    differing = [name for name, difference in differences.items() if not difference.same]
    if differing and _varies(theirs, attempt(original, request, timeout), [route.outputs[name] for name in differing]):
        return verdict(None, "both run, and the original's outputs vary from run to run")
    largest = max((difference.max_abs for difference in differences.values()), default=0.0)
    return verdict(not differing, f"{differing[0]} differs" if differing else None, largest)


def attempt(
    client: Client, request: RunRequest, timeout: float | None, rows: int | None = None
) -> dict[str, Tensor] | Error:
    """The outputs, or why there are none."""
    try:
        return _outcome(client, prepare(client, request, generate=True, rows=rows), timeout)
    except FAILURES as error:
        return error


def _outcome(client: Client, prepared: Prepared, timeout: float | None) -> dict[str, Tensor] | Error:
    outward = (op_effects.WRITES, op_effects.NETWORK, op_effects.RUNS_DATA)
    for op in sorted(prepared.plan.ops):
        if op.startswith("QueueDequeue"):
            return _Unsafe(f"it was not run, since its op {op} waits for a queue to be filled")
        if (effect := op_effects.always(op)) in outward:
            return _Unsafe(f"it was not run, since its op {op} {effect}")
    try:
        return prepared.plan.run(prepared.feeds, client.start_clock(timeout or _PATIENCE))
    except FAILURES as error:
        return error
    finally:
        client.cancel.limit(None)


def _varies(first: Mapping[str, Tensor], second: Mapping[str, Tensor] | Error, names: Sequence[str]) -> bool:
    return isinstance(second, Error) or not all(compare(first[name], second[name], _RTOL, _ATOL).same for name in names)
