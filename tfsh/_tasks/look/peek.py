"""Compute shapes and values for browsing, without changing the model's state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tfsh._errors import InputError, listed
from tfsh._graph import op_effects
from tfsh._graph.catalog import writes_variable
from tfsh._graph.dtypes import TensorSpec
from tfsh._graph.effects import EffectChecker
from tfsh._graph.graph import PLACEHOLDERS, TensorRef
from tfsh._model.names import NameResolver
from tfsh._model.resolve.endpoints import RunEndpoints, resolve
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._tasks.look.contents import holds_values, stored_values
from tfsh._tasks.look.first_command import takes_elements
from tfsh._tasks.look.shapes import RunShapes
from tfsh._tasks.request import PreparedRun, RunRequest, prepare
from tfsh._text import quoted

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


def with_feeds_read(client: Client, request: RunRequest) -> RunRequest:
    """Return `request` with its given feeds already read, so that a mistake in one is reported first."""
    from tfsh._feeds.user_values import tensor_feed

    prepared = prepare(client, request, generate=True)
    given = {name: tensor for name, tensor in prepared.feeds.items() if name not in prepared.generated}
    return request._replace(feeds={name: tensor_feed(tensor) for name, tensor in given.items()}, files=())


def inferred_specs(client: Client, request: RunRequest, asked: RunEndpoints) -> Callable[[TensorRef], TensorSpec]:
    """Return a function that gives the inferred spec of any tensor that `asked` needs, without running anything.

    Inference starts from the shapes of the request's feeds, if it has any.
    """
    if request.feeds:
        prepared = prepare(client, request, generate=True)
        shapes = RunShapes(client, prepared.plan.resolved.endpoints, prepared.feeds, strict=False)
    else:
        names = client.names(request.sig, running=True)
        shapes = RunShapes(
            client, resolve(names, list(asked.fetches), (), list(asked.targets), loops=True), {}, strict=False
        )
    if roots := shapes.endpoints.roots:
        shapes.spec(roots[0])  # run the slow inference now, and not on the first look-up
    return shapes.spec


def peek(client: Client, request: RunRequest, names: NameResolver, refs: Sequence[TensorRef]) -> dict[str, Tensor]:
    """Compute the values of `refs`, which are outputs of one node of `names.flat`.

    For a table, return its `keys` and `values`.
    """
    path = refs[0].node
    labels = [names.label(ref, "feed" if _is_input(names, ref) else "fetch") for ref in refs]
    if holds_values(names.flat.ops[path]):
        stored = stored_values(client, names, path)
        if stored:
            return {labels[0]: stored["value"]} if "value" in stored else stored
    if names.flat.ops[path] not in PLACEHOLDERS and all(_is_input(names, ref) for ref in refs):
        # The graph could compute this input, but the tensors after it follow from what it is fed.
        feeds = prepare(client, request, generate=True).feeds
        if all(label in feeds for label in labels):
            return {label: feeds[label] for label in labels}
    words = [str(ref) for ref in refs]
    prepared = prepare(client, request._replace(fetches=words, targets=()), generate=True)
    client.start_clock(request.timeout)
    if _changes_variables(prepared, labels[0]):
        values = _run_on_copies(client, prepared, request.seed, labels[0])
    else:
        values = prepared.plan.run(prepared.feeds, client.cancel, note_gaps=True)
    if prepared.plan.resolved.selectors:
        note("in a loop, so the first axis is the iteration")
    return {label: values[word] for label, word in zip(labels, words, strict=True)}


def _is_input(names: NameResolver, ref: TensorRef) -> bool:
    return any(port.ref == ref for port in names.inputs.values())


def _changes_variables(prepared: PreparedRun, name: str) -> bool:
    """Return whether the run writes variables. Raise if it has any other lasting side effect."""
    run = prepared.plan.resolved
    nodes = [run.graph.nodes[each] for each in run.needed]
    changing = EffectChecker(run.graph.functions, run.names.lookup).state_changing_ops(nodes)
    outside = [op for op in prepared.plan.ops if op_effects.unconditional_effect(op) not in (None, op_effects.READS)]
    lasting = [*filter(takes_elements, prepared.plan.ops), *outside]
    lasting += [op for op in changing if run.selectors or not writes_variable(op)]
    if lasting:
        raise _side_effect_error(name, lasting)
    return bool(changing)


def _run_on_copies(client: Client, prepared: PreparedRun, seed: int | None, name: str) -> dict[str, Tensor]:
    """Run on copies of the variables, and return the outputs."""
    from tfsh._runtime.instrument.run import instrument

    instrumented = instrument(prepared.plan, "health")
    if instrumented.graph.analysis.side_effecting:
        raise _side_effect_error(
            name, [instrumented.graph.flat.ops[each] for each in instrumented.graph.analysis.side_effecting]
        )
    with instrumented.using(prepared.feeds, seed, client.cancel):
        values = instrumented.outputs()
    note("computed on copies of the variables")
    return values


def _side_effect_error(name: str, ops: Sequence[str]) -> InputError:
    return InputError(
        f"not computed, as that would run {listed(sorted(set(ops)), 3)}, with lasting side effects",
        f"`run {quoted(name)}` does it",
        code="FAILED_PRECONDITION",
    )
