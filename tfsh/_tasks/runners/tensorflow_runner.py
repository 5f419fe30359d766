"""The `Runner` for a TensorFlow session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tfsh._cancel import CancelToken
from tfsh._graph import flow
from tfsh._graph.catalog import writes_variable
from tfsh._graph.dtypes import TensorSpec
from tfsh._graph.graph import Graph, TensorRef
from tfsh._graph.iterations import at_iteration, fetch_may_produce
from tfsh._model.composites import CompositeSpec, composite_outputs
from tfsh._model.resolve.run import ResolvedRun
from tfsh._runtime.client import Client
from tfsh._runtime.session.plain_run import is_repeatable, only_writes_back
from tfsh._runtime.session.plan import RunPlan, plan
from tfsh._runtime.session.timing import RunTimings, TimingSchedule, time_runs
from tfsh._tasks.request import RunRequest, prepare
from tfsh._tasks.runners.runner import InspectedRun, Runner
from tfsh._text import quoted

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

_TABLE_WRITE_OPS = ("LookupTableInsert", "LookupTableRemove")
_SOFTMAX_OPS = ("Softmax", "LogSoftmax")
_VALUE_PRESERVING_OPS = frozenset({"Cast", "Reshape", "Squeeze", "ExpandDims", "StopGradient", "EnsureShape"})


class TensorFlowRunner(Runner):
    """A runner that executes a `RunPlan` in its session. `cancel` interrupts its runs and limits their time."""

    def __init__(self, run_plan: RunPlan, cancel: CancelToken) -> None:
        self.plan = run_plan
        self.cancel = cancel
        self._seeded_plans: dict[int | None, RunPlan] = {}  # by seed

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        return self.plan.feed_specs

    @cached_property
    def outputs(self) -> Mapping[str, TensorSpec]:
        fetches = self.plan.fetches
        specs = self.plan.session.specs(list(fetches.values()))
        return dict(zip(fetches, specs, strict=True))

    def run(self, feeds: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.plan.run(feeds, self.cancel, note_gaps=True)

    def close(self) -> None:
        """Do nothing: the session belongs to the workspace, which keeps it for later commands."""

    def inspect(self, feeds: Mapping[str, Tensor], seed: int | None) -> InspectedRun:
        from tfsh._tasks.runners.tensorflow_inspection import TensorFlowInspectedRun, seeded_plan

        if seed not in self._seeded_plans:
            self._seeded_plans[seed] = seeded_plan(self.plan, seed)
        return TensorFlowInspectedRun(
            self._seeded_plans[seed], feeds, seed, self.cancel, is_repeatable=self._is_repeatable
        )

    def time_runs(self, feeds: Mapping[str, Tensor], schedule: TimingSchedule) -> RunTimings:
        return time_runs(self.plan, feeds, schedule, self.cancel, lambda runs: None)

    @property
    def resolved(self) -> ResolvedRun:
        """The feeds, fetches and targets as tensors of the model's graph."""
        return self.plan.resolved

    @property
    def ops(self) -> set[str]:
        """The types of all the ops that a run may execute."""
        return self.plan.ops

    @property
    def uses_queues(self) -> bool:
        """Whether a run enqueues or dequeues elements."""
        return bool(self.plan.queue_uses)

    @property
    def signature(self) -> str | None:
        signature = self.resolved.names.signature
        return signature.key if signature else None

    @cached_property
    def composite_outputs(self) -> Mapping[str, CompositeSpec]:
        return composite_outputs(self.resolved.names)

    @property
    def skipped_outputs(self) -> Sequence[str]:
        return self.resolved.skipped_outputs

    @property
    def changes_state(self) -> bool:
        writes = any(writes_variable(op) or op.startswith(_TABLE_WRITE_OPS) for op in self.ops)
        return self.uses_queues or (writes and not self._only_writes_back)

    @cached_property
    def _only_writes_back(self) -> bool:
        return only_writes_back(self.resolved)

    def result_spec(self, name: str) -> TensorSpec:
        if name in self.outputs:
            return self.outputs[name]
        for fetch, spec in self.outputs.items():
            if fetch_may_produce(fetch, name):
                return spec
        return TensorSpec()

    def stacked_iterations_hint(self, name: str) -> str | None:
        selector = self.resolved.selectors.get(name, ())
        if None not in selector:
            return None
        tensor_name = self.resolved.names.split(name)[0]
        last = at_iteration(tensor_name, [-1 if part is None else part for part in selector])
        every = at_iteration(tensor_name, selector)
        return f"fetch the last iteration as {quoted(last)}, or each as {quoted(every)}"

    def softmax_outputs(self, candidates: Sequence[str]) -> list[str]:
        endpoints = self.resolved.endpoints
        flat = self.resolved.names.inline_needed_by(endpoints.roots, loops=True).flat
        fetched = [name for name in candidates if name in endpoints.fetches]
        return [name for name in fetched if _is_softmax(flat, flat.inlined_ref(endpoints.fetches[name]))]

    @cached_property
    def _is_repeatable(self) -> bool:
        return is_repeatable(self.plan)


def runner_for(client: Client, resolved: ResolvedRun) -> TensorFlowRunner:
    """Return a runner for a resolved run, in the client's session."""
    return TensorFlowRunner(plan(client.session(), resolved), client.cancel)


def runner_with_feeds(
    client: Client, request: RunRequest, *, generate: bool = False, rows: int | None = None
) -> tuple[TensorFlowRunner, dict[str, Tensor]]:
    """Return a runner for `request`, and the request's feeds as tensors.

    With `generate`, missing feeds are generated, with the batch size `rows` if that is given.
    """
    prepared = prepare(client, request, generate=generate, rows=rows)
    return TensorFlowRunner(prepared.plan, client.cancel), prepared.feeds


def as_tensorflow(runner: Runner) -> TensorFlowRunner:
    """Narrow the type of a runner, for code that works on the TensorFlow graph behind it."""
    assert isinstance(runner, TensorFlowRunner)
    return runner


def _is_softmax(graph: Graph, ref: TensorRef) -> bool:
    """Return whether the tensor is a softmax's result, perhaps reshaped or cast, on every branch that leads to it."""
    pending = [ref]
    seen = set()
    while pending:
        name = graph.origin(pending.pop()).node
        op = graph.ops[name]
        if name in seen or op in _SOFTMAX_OPS:
            continue
        seen.add(name)
        if op in _VALUE_PRESERVING_OPS:
            pending.append(graph.inputs(name)[0])
        elif op in flow.MERGES:
            pending += graph.data_inputs(name)
        else:
            return False
    return True
