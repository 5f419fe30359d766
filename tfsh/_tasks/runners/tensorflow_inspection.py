"""Show the inner tensors of a TensorFlow run, through an instrumented copy of its graph with seeded random ops."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from tfsh._cancel import CancelToken
from tfsh._graph import protos
from tfsh._graph.builder import copy_node
from tfsh._graph.graph import Graph, TensorRef
from tfsh._graph.op_effects import RANDOM_OPS, is_unseeded
from tfsh._model.model import Model
from tfsh._model.names import NameResolver
from tfsh._model.resolve.run import ResolvedRun
from tfsh._notes import notes_to
from tfsh._runtime.instrument.run import InstrumentedRun, instrument
from tfsh._runtime.instrument.side_effects import STATELESS_RANDOM_OPS
from tfsh._runtime.session.plan import RunPlan
from tfsh._tasks.runners.runner import InnerTensors, InspectedRun
from tfsh._values.tensor import Tensor


class TensorFlowInnerTensors(InnerTensors):
    """The inner tensors of an instrumented run. `instrumented` also gives their graph, and the values in loops."""

    def __init__(self, instrumented: InstrumentedRun, prefetch: Sequence[TensorRef]) -> None:
        self.instrumented = instrumented
        summaries = instrumented.measure(prefetch)
        self._shapes = {ref: tuple(summary.reshape(-1).tolist()) for ref, summary in summaries.items()}
        self.sizes = {ref: math.prod(shape) for ref, shape in self._shapes.items()}

    def fetch(self, refs: Sequence[TensorRef]) -> dict[TensorRef, Tensor]:
        if all(ref in self._shapes for ref in refs):
            return self.instrumented.fetch_stacked({ref: self._shapes[ref] for ref in refs})
        return self.instrumented.fetch(refs)


class TensorFlowInspectedRun(InspectedRun):
    """One run of a plan. The instrumented graph is built only if it is needed.

    `is_repeatable` says that the plan has no side effects and no random ops.
    """

    def __init__(
        self,
        run_plan: RunPlan,
        feeds: Mapping[str, Tensor],
        seed: int | None,
        cancel: CancelToken,
        *,
        is_repeatable: bool,
    ) -> None:
        self._plan = run_plan
        self._feeds = feeds
        self._seed = seed
        self._cancel = cancel
        self._is_repeatable = is_repeatable
        self._cleanup = ExitStack()
        self._inner: TensorFlowInnerTensors | None = None
        self._loop_notes: list[str] = []  # which iterations the outputs from loops leave out

    def outputs(self) -> dict[str, Tensor]:
        with notes_to(self._loop_notes.append):
            # The model's own graph is preferred, since only there does the optimiser fuse ops as it does in production.
            if self._is_repeatable:
                return self._plan.run(self._feeds, self._cancel, note_gaps=True)
            return self.inner_tensors().instrumented.outputs()

    def inner_tensors(
        self, prefetch: Callable[[InstrumentedRun], Sequence[TensorRef]] = lambda run: ()
    ) -> TensorFlowInnerTensors:
        """Return access to the inner tensors. `prefetch` lists those that the caller is likely to fetch."""
        if self._inner is None:
            instrumented = instrument(self._plan, "size")
            self._cleanup.enter_context(instrumented.using(self._feeds, self._seed, self._cancel))
            self._inner = TensorFlowInnerTensors(instrumented, prefetch(instrumented))
        return self._inner

    def notes(self) -> list[str]:
        instrumentation_notes = self._inner.instrumented.notes() if self._inner else []
        return instrumentation_notes + self._loop_notes

    def close(self) -> None:
        self._cleanup.close()


def seeded_plan(run_plan: RunPlan, seed: int | None) -> RunPlan:
    """Return a plan whose instrumented graph has seeded copies of ops such as RandomShuffle and the candidate samplers.

    These ops have no stateless form that could be fed a seed. Nodes of the same name get the same seeds, in any model.
    The session's own nodes stay as they are, so an ordinary run is still unseeded.
    """
    if not any(RANDOM_OPS.match(op) and op not in STATELESS_RANDOM_OPS for op in run_plan.ops):
        return run_plan
    original = run_plan.resolved
    model = _seeded_model(original.names.model.with_weights, seed or 0)
    names = NameResolver(model, original.names.signature, original.names.lookup, modules=original.names.modules)
    seeded = ResolvedRun(
        names, list(run_plan.fetches), list(original.feeds), list(original.endpoints.targets), loops=True
    )
    return RunPlan(run_plan.session, seeded)


def _seeded_model(model: Model, seed: int) -> Model:
    """Return a copy of `model` in which every random op has a seed. Other nodes and functions are shared."""
    seeded = Model(model.source, model.meta, model.graph_def)
    for name, function in model.functions.items():
        if any(map(is_unseeded, function.node_def)):
            seeded.functions[name] = protos.FunctionDef()
            seeded.functions[name].CopyFrom(function)
            for node in filter(is_unseeded, seeded.functions[name].node_def):
                _set_seeds(node, seed)
        else:
            seeded.functions[name] = function
    nodes = dict(model.graph.nodes)
    for node in filter(is_unseeded, model.graph.nodes.values()):
        nodes[node.name] = copy_node(node)
        _set_seeds(nodes[node.name], seed)
    seeded.graph = Graph(nodes, seeded.functions)
    return seeded


def _set_seeds(node: protos.NodeDef, seed: int) -> None:
    node.attr["seed"].i = seed
    node.attr["seed2"].i = zlib.crc32(node.name.encode()) + 1  # two zeros would mean no seed
    if node.op.startswith("Fractional"):  # these pooling ops refuse seeds otherwise
        node.attr["deterministic"].b = True
