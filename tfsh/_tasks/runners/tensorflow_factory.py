"""The `RunnerFactory` for a TensorFlow model, which finds the inputs in the graph without opening a session."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tfsh._formats.input_columns import ModelInput
from tfsh._graph.dtypes import STRING, TensorSpec
from tfsh._graph.graph import PLACEHOLDERS, TensorRef
from tfsh._model.composites import composite_inputs
from tfsh._model.features import input_schema
from tfsh._model.resolve.run import ResolvedRun, declared_feed
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._runtime.session.plan import feed_spec
from tfsh._tasks.request import RunRequest
from tfsh._tasks.runners.runner import RunnerFactory
from tfsh._tasks.runners.tensorflow_runner import TensorFlowRunner, runner_for

_SCALAR_STRING_OPS = {
    *(f"Decode{kind}" for kind in ("Bmp", "Gif", "Image", "Jpeg", "Png", "Wav")),
    *("ParseSingleExample", "ParseSingleSequenceExample", "ReadFile"),
}


class TensorFlowRunnerFactory(RunnerFactory):
    """Creates runners for the signature, fetches and targets of `request`, on the client's model."""

    def __init__(self, client: Client, request: RunRequest) -> None:
        self._client = client
        self._request = request
        self._names = client.names(request.sig, running=True)

    @property
    def input_names(self) -> Sequence[str]:
        return list(self._names.inputs)

    def input_spec(self, name: str) -> TensorSpec:
        return feed_spec(self._client.session(), self._names, name)

    def unfed_inputs(self, fed: Collection[str]) -> list[ModelInput]:
        resolved = ResolvedRun(self._names, self._request.fetches, list(fed), self._request.targets, loops=True)
        required = resolved.required_feeds
        optional = self._optional_inputs(set(resolved.endpoints.feeds.values()))
        remaining = list(dict.fromkeys([*required, *optional]))
        inputs = []
        # A ragged or sparse input is listed once, in place of its components.
        for name, composite in composite_inputs(self._names).items():
            components = set(composite.parts)
            if components.intersection(remaining) and components.isdisjoint(fed):
                inputs.append(ModelInput(name, composite.spec, not components.isdisjoint(required), composite))
                remaining = [each for each in remaining if each not in components]
        for name in remaining:
            spec = self._declared_spec(name)
            parser = input_schema(self._names, name) if spec.dtype == STRING else None
            inputs.append(ModelInput(name, spec, name in required, None, parser))
        return inputs

    def create(self, fed: Sequence[str]) -> TensorFlowRunner:
        resolved = self._client.loaded.resolve(self._names, self._request.fetches, fed, self._request.targets)
        runner = runner_for(self._client, resolved)
        note(*runner.resolved.notes)
        return runner

    def _optional_inputs(self, fed: Collection[TensorRef]) -> list[str]:
        """Return the inputs that may be fed but need not be, which are usually those with a default value."""
        names = self._names
        unfed = {name: port.ref for name, port in names.inputs.items() if port.ref not in fed}
        if names.signature is None and not (self._request.fetches or self._request.targets):
            return list(unfed)  # any may be fed, and those that are decide which outputs are fetched
        ops = names.model.graph.ops
        return [name for name, ref in unfed.items() if ops.get(ref.node) not in PLACEHOLDERS]

    def _declared_spec(self, name: str) -> TensorSpec:
        """Return an input's dtype and shape. A string of unknown rank is a scalar if an op that reads it needs one."""
        spec = declared_feed(self._names, name)
        if spec.shape is None and spec.dtype == STRING:
            graph = self._names.model.graph
            consumers = graph.consumers.get(self._names.tensor(name, "feed").node, ())
            if any(graph.ops[consumer] in _SCALAR_STRING_OPS for consumer in consumers):
                return TensorSpec(STRING, ())
        return spec
