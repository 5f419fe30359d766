"""The `Runner` for a TFLite or ONNX model, with its factory and its inner tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tfsh._cancel import CancelToken
from tfsh._formats.input_columns import ModelInput
from tfsh._graph.dtypes import TensorSpec
from tfsh._model.converted.graph import TensorKey
from tfsh._model.converted.model import ConvertedModel
from tfsh._model.names import NameResolver
from tfsh._model.resolve.run import ResolvedRun, declared_feed
from tfsh._runtime.client import Client
from tfsh._runtime.converted import ConvertedPlan, ConvertedSession, RuntimeHost
from tfsh._runtime.session.timing import RunTimings, TimingSchedule
from tfsh._tasks.request import RunRequest, read_feeds, resolve_request
from tfsh._tasks.runners.runner import InspectedRun, Runner, RunnerFactory
from tfsh._values.tensor import Tensor

_STATE_WRITING_OPS = frozenset({"ASSIGN_VARIABLE"})
_SOFTMAX_OPS = frozenset({"SOFTMAX", "LOG_SOFTMAX", "Softmax", "LogSoftmax", "QLinearSoftmax"})
_VALUE_PRESERVING_OPS = frozenset(
    {"QUANTIZE", "DEQUANTIZE", "RESHAPE", "QuantizeLinear", "DequantizeLinear", "Reshape", "Identity", "Cast"}
)


class PreparedConvertedRun(NamedTuple):
    """A run of a converted model that is ready to start, as `PreparedRun` is for TensorFlow."""

    names: NameResolver
    plan: ConvertedPlan
    feeds: dict[str, Tensor]
    generated: Sequence[str] = ()


def _start_runtime(client: Client) -> None:
    """Start the worker, so that it imports its runtime while the feeds are read."""
    model = client.model
    assert isinstance(model, ConvertedModel)
    client.workspace.extension(RuntimeHost).worker(model)


def converted_plan(client: Client, resolved: ResolvedRun) -> ConvertedPlan:
    """Check a run of the client's converted model."""
    return ConvertedPlan(client.workspace, resolved, client.options.threads)


def prepare_converted(
    client: Client, request: RunRequest, *, generate: bool = False, rows: int | None = None
) -> PreparedConvertedRun:
    """Check a run, read its feeds and load the model. The arguments are those of `prepare`."""
    _start_runtime(client)
    resolved = resolve_request(client, request, generate=generate)
    plan = converted_plan(client, resolved.run)
    feeds = read_feeds(resolved, plan.feed_specs, rows)
    with client.progress("loading"):
        plan.shared_session(client.cancel)
    client.remember_feeds(resolved.names, feeds)
    return PreparedConvertedRun(resolved.names, plan, feeds, resolved.generated)


class ConvertedRunner(Runner):
    """A runner for LiteRT or ONNX Runtime. `cancel` interrupts its runs and limits their time."""

    def __init__(self, plan: ConvertedPlan, cancel: CancelToken) -> None:
        self.plan = plan
        self.cancel = cancel
        self._inspecting: ConvertedSession | None = None

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        return self.plan.feed_specs

    @cached_property
    def outputs(self) -> Mapping[str, TensorSpec]:
        resolved = self.plan.resolved
        specs = {port.ref: port.spec for port in resolved.names.outputs.values()}
        return {name: specs[ref] for name, ref in resolved.fetches.items()}

    def run(self, feeds: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self.plan.run(feeds, self.cancel)

    def close(self) -> None:
        if self._inspecting is not None:
            self._inspecting.close()
            self._inspecting = None

    def inspect(self, feeds: Mapping[str, Tensor], seed: int | None) -> ConvertedInspectedRun:
        return ConvertedInspectedRun(self, feeds)

    def time_runs(self, feeds: Mapping[str, Tensor], schedule: TimingSchedule) -> RunTimings:
        return self.plan.time_runs(feeds, schedule, self.cancel, lambda runs: None)

    @property
    def signature(self) -> str | None:
        return self.plan.graph.signature

    @property
    def changes_state(self) -> bool:
        return not _STATE_WRITING_OPS.isdisjoint(self.plan.ops)

    @property
    def runtime(self) -> str:
        """The runtime that computes the outputs, with its version and its kernels."""
        return self.plan.shared_session(self.cancel).description

    def result_spec(self, name: str) -> TensorSpec:
        # Converters often record a fixed shape for an output whose size follows the inputs'.
        return TensorSpec(self.outputs[name].dtype)

    def softmax_outputs(self, candidates: Sequence[str]) -> list[str]:
        producers = {key: op for op in self.plan.graph.ops for key in op.outputs}

        def is_softmax(key: TensorKey) -> bool:
            while key in producers and producers[key].type in _VALUE_PRESERVING_OPS:
                key = producers[key].inputs[0]
            return key in producers and producers[key].type in _SOFTMAX_OPS

        return [name for name in candidates if is_softmax(self.plan.fetches[name])]

    def inspecting_session(self) -> ConvertedSession:
        """Return a session that keeps its inner tensors, with its state as loading leaves it."""
        if self.changes_state:
            self.close()
        if self._inspecting is None:
            self._inspecting = self.plan.new_session(self.cancel, keeps_inner=True)
        return self._inspecting


class ConvertedInspectedRun(InspectedRun):
    """One run of a converted model. Its outputs come from an ordinary run, as keeping tensors changes the kernels."""

    def __init__(self, runner: ConvertedRunner, feeds: Mapping[str, Tensor]) -> None:
        self.runner = runner
        self.feeds = feeds

    def outputs(self) -> dict[str, Tensor]:
        runner = self.runner
        if not runner.changes_state:
            return runner.run(self.feeds)
        session = runner.plan.new_session(runner.cancel)
        try:
            return runner.plan.run_in(session, self.feeds, runner.cancel)
        finally:
            session.close()

    def run_keeping_tensors(self) -> ConvertedSession:
        """Run the model again, and return the session that holds all the tensors of that run."""
        session = self.runner.inspecting_session()
        self.runner.plan.run_in(session, self.feeds, self.runner.cancel)
        return session

    def inner_tensors(self) -> None:
        """Return None, as its tensors are not those of a TensorFlow graph; see `run_keeping_tensors`."""

    def notes(self) -> list[str]:
        return []

    def close(self) -> None:
        """Do nothing: the runner reuses its sessions."""


class ConvertedRunnerFactory(RunnerFactory):
    """Creates runners for the signature and fetches of `request`, on the client's converted model."""

    def __init__(self, client: Client, request: RunRequest) -> None:
        _start_runtime(client)
        self._client = client
        self._request = request
        self._names = client.names(request.sig, running=True)

    @property
    def input_names(self) -> Sequence[str]:
        return list(self._names.inputs)

    def input_spec(self, name: str) -> TensorSpec:
        return declared_feed(self._names, name)

    def unfed_inputs(self, fed: Collection[str]) -> list[ModelInput]:
        required = ResolvedRun(self._names, self._request.fetches, list(fed), self._request.targets).required_feeds
        return [ModelInput(name, self.input_spec(name), True) for name in required]

    def create(self, fed: Sequence[str]) -> ConvertedRunner:
        client = self._client
        plan = converted_plan(client, client.loaded.resolve(self._names, self._request.fetches, fed))
        with client.progress("loading"):
            plan.shared_session(client.cancel)
        return ConvertedRunner(plan, client.cancel)
