"""Check a rewritten copy of a run against the plain run, so that tfsh's own changes are not blamed on the model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfsh._cancel import CancelToken
from tfsh._errors import InputError, StatusError
from tfsh._graph import functions as fn
from tfsh._graph.effects import EffectChecker
from tfsh._graph.op_effects import RANDOM_OPS
from tfsh._graph.write_backs import writes_back
from tfsh._library.failures import RewritingFailure, rewriting_error
from tfsh._model.resolve.run import ResolvedRun
from tfsh._notes import discard, notes_to
from tfsh._runtime.session.plan import RunPlan
from tfsh._runtime.session.plan import plan as plan_in

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

UNCOMPILED_HINT = (
    "the copy runs a jit_compile function uncompiled, and XLA has its own rules for random numbers, casts that overflow"
    " and indices out of range\nto inspect it, export the model without jit_compile"
)
# These say nothing about the graph.
_UNRELATED_CODES = frozenset({"ABORTED", "CANCELLED", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "UNAVAILABLE"})


def only_writes_back(resolved: ResolvedRun) -> bool:
    """Return whether a run's only effect is to assign variables their own values, as one of Keras on JAX does."""
    endpoints = resolved.endpoints
    if not endpoints.names.modules or any(map(endpoints.names.is_inner, endpoints.feeds.values())):
        return False
    flat, inlined = endpoints.inline_all({}, loops=True)
    needed = (flat.nodes[name] for name in flat.needed([*inlined.roots, *resolved.targets]))
    effects = EffectChecker(flat.functions, endpoints.names.lookup)
    return not effects.changes_state(node for node in needed if not writes_back(node, flat.nodes))


def is_repeatable(plan: RunPlan) -> bool:
    """Return whether a run changes nothing and uses no random op, so that running it again gives the same results."""
    resolved, graph = plan.resolved, plan.resolved.graph
    if any(map(RANDOM_OPS.match, plan.ops)):
        return False
    effects = EffectChecker(graph.functions, resolved.names.lookup)
    return not effects.changes_state(graph.nodes[name] for name in resolved.needed) or only_writes_back(resolved)


def calls_compiled_function(plan: RunPlan) -> bool:
    """Return whether a run computes anything in a jit_compile function."""
    resolved, graph = plan.resolved, plan.resolved.graph
    nodes = fn.with_bodies((graph.nodes[name] for name in resolved.needed), graph.functions)
    return resolved.inlines_compiled or any(fn.is_compiled(node, graph.functions) for node in nodes)


@contextmanager
def running_copy(
    plan: RunPlan, feeds: Mapping[str, Tensor], cancel: CancelToken, *, is_uncompiled: bool = False
) -> Iterator[None]:
    """Run a copy of `plan` in the block. If that fails where the plan itself does not, raise RewritingFailure."""
    try:
        yield
    except StatusError as error:
        if not plain_run_succeeds(plan, feeds, cancel, error):
            raise
        hint = UNCOMPILED_HINT if is_uncompiled and calls_compiled_function(plan) else None
        raise rewriting_error(error.message, hint) from None


def plain_run_succeeds(plan: RunPlan, feeds: Mapping[str, Tensor], cancel: CancelToken, error: StatusError) -> bool:
    """Return whether `plan` works although its copy gave `error`. It is tried only if that can change nothing."""
    if isinstance(error, RewritingFailure) or error.code in _UNRELATED_CODES:
        return False
    try:
        if plan.resolved.copied_calls:  # its fetches come from an uncompiled copy too, so the outputs stand in for them
            plan = plan_in(plan.session, ResolvedRun(plan.resolved.names, [], list(plan.feeds), loops=True))
        if not is_repeatable(plan):
            return False
        with notes_to(discard):
            plan.run(feeds, cancel)
    except (InputError, StatusError):
        return False
    return True
