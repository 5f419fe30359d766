"""Find the shapes of a run's tensors, by inference from the feeds' shapes or, failing that, by running."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tfsh._errors import InputError, TensorFlowError
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.catalog import declared_spec
from tfsh._graph.dtypes import TensorSpec, element_count
from tfsh._graph.graph import TensorRef
from tfsh._graph.rewrite.feeding import FeedTarget, with_feeds
from tfsh._library import native
from tfsh._model.resolve.endpoints import RunEndpoints
from tfsh._runtime.client import Client

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

Sizes = tuple[int, ...]
_MAX_CONSTANT_ELEMENTS = 1024  # inference may read a constant this small, such as a Reshape's shape


class RunShapes:
    """The shapes of one run's tensors, found on demand.

    The endpoints passed in name tensors of the model. All other tensors are those of `names.flat`, where every call and
    loop is inlined.

    If a run is needed and fails, that raises with `strict`. Otherwise `failure` says why some shapes stay unknown.
    """

    def __init__(self, client: Client, endpoints: RunEndpoints, feeds: Mapping[str, Tensor], *, strict: bool) -> None:
        self.names = endpoints.names.inline_needed_by(endpoints.roots, loops=True)
        self.endpoints = endpoints.in_flat_graph(self.names.flat)
        self.failure: str | None = None
        self._client, self._feeds, self._strict = client, feeds, strict
        self._model_endpoints = endpoints
        self._measured: Mapping[TensorRef, Sequence[Sizes]] | None = None

    @property
    def ran(self) -> bool:
        """Whether the model was run to measure shapes."""
        return self._measured is not None

    def measure_if_unknown(self, refs: Iterable[TensorRef]) -> None:
        """Run the model, unless the shapes of `refs` are known without that."""
        if any(_full_shape(spec) is None and not _is_handle(spec) for spec in map(self._inferred, refs)):
            self._measure()

    def spec(self, ref: TensorRef) -> TensorSpec:
        """Return the dtype and shape as far as they are known, without running.

        A tensor in a loop has its last shape.
        """
        spec = self._inferred(ref)
        measured = self._measured_shapes(ref)
        return spec._replace(shape=measured[-1]) if measured and _full_shape(spec) is None else spec

    def per_execution(self, node: str, refs: Sequence[TensorRef]) -> list[tuple[Sizes, ...]] | None:
        """Return the shapes of `refs` for each time that `node` runs, or None if they cannot be known."""
        known = [_full_shape(self._inferred(ref)) for ref in refs]
        times = 1
        if node in self.names.nesting or None in known:
            self._measure()
            if not self.ran:
                return None
            times = len(self._measured_shapes(TensorRef(node)))
        columns = []
        for ref, sizes in zip(refs, known, strict=True):
            seen = self._measured_shapes(ref) if sizes is None else [sizes]
            if len(seen) != times and len(set(seen)) != 1:
                return None if times else []
            columns.append(seen if len(seen) == times else [seen[0]] * times)
        return list(zip(*columns, strict=True))

    def _measured_shapes(self, ref: TensorRef) -> Sequence[Sizes]:
        """Return the shapes that the run measured for a tensor, one for each execution."""
        measured = self._measured or {}
        return measured.get(ref) or measured.get(self.names.flat.origin(ref), ())

    def _inferred(self, ref: TensorRef) -> TensorSpec:
        if ref in self._static:
            return self._static[ref]
        shown = self.names.flat.original_ref(ref)
        return self.names.declared_spec(shown) if shown.node in self.names.flat.nodes else TensorSpec()

    @cached_property
    def _needed(self) -> list[str]:
        return self.names.flat.needed(self.endpoints.roots, set(self.endpoints.feeds.values()))

    @cached_property
    def _static(self) -> dict[TensorRef, TensorSpec]:
        """The specs that the library infers, in a separate graph that needs no weights."""
        fed = {name: ref for name, ref in self.endpoints.feeds.items() if not self._model_endpoints.selector(name)}
        specs = {ref: self._feeds[name].spec for name, ref in fed.items()}
        graph_def = self._inference_graph(specs)
        try:
            inferred = self._infer(graph_def)
            while self._refine_modules(graph_def, inferred):
                inferred = self._infer(graph_def)
        except TensorFlowError:  # a run will give the reason, in the model's own names
            return specs
        return {**inferred, **specs}

    def _infer(self, graph_def: protos.GraphDef) -> dict[TensorRef, TensorSpec]:
        client, names = self._client, [node.name for node in graph_def.node]
        worker = client.workspace.worker(client.cancel)
        described = worker.call(native.graphs.infer, graph_def.SerializeToString(), names, cancel=client.cancel)
        return {
            TensorRef(name, at): TensorSpec(dtypes.from_enum(enum), shape)
            for name, outputs in zip(names, described, strict=True)
            for at, (enum, shape) in enumerate(outputs)
        }

    def _refine_modules(self, graph_def: protos.GraphDef, inferred: Mapping[TensorRef, TensorSpec]) -> bool:
        """Record the exact output shapes of the polymorphic modules whose inputs are known. Return whether any was."""
        if not self.names.modules:
            return False
        from tfsh._graph.stablehlo.shapes import refine_modules

        client = self._client
        worker = client.workspace.worker(client.cancel)

        def run_pass(module: bytes, name: str) -> str:
            return worker.call(native.mlir.run_passes, module, name, False, cancel=client.cancel)

        return refine_modules(graph_def, inferred, run_pass)

    def _inference_graph(self, fed: Mapping[TensorRef, TensorSpec]) -> protos.GraphDef:
        """Build the graph that the run needs, with placeholders of exact shapes for its feeds and large constants."""
        feeds = {str(ref): FeedTarget(ref, spec.dtype) for ref, spec in fed.items() if spec.dtype}
        model, flat = self.names.model, with_feeds(self.names.flat, feeds).flat
        placeholders = {flat.inlined_ref(ref).node: spec for ref, spec in fed.items()}
        builder = GraphBuilder()
        for name in flat.needed([TensorRef(name) for name in self._needed]):
            node = flat.nodes[name]
            spec = placeholders.get(name) or (declared_spec(node) if node.op == "Const" else TensorSpec())
            if spec.dtype and (name in placeholders or not _is_small(spec)):
                builder.placeholder(spec.dtype, spec.shape, name=name)
            else:
                builder.add(node)
        nodes = builder.new_nodes
        if self.names.modules:
            from tfsh._graph.stablehlo.assembler import assemble

            nodes = assemble(nodes)
        library = model.library(fn.reachable_functions(nodes, model.functions))
        graph_def = protos.GraphDef(node=nodes, versions=model.graph_def.versions, library=library)
        for node in graph_def.node:
            node.attr.pop("_class", None)  # it may name a node that was left out
        return graph_def

    def _measure(self) -> None:
        """Run once, on copies of whatever the model would change."""
        from tfsh._runtime.instrument.run import summarise_plan
        from tfsh._runtime.session.plan import plan
        from tfsh._tasks.isolation import ElementsNeededError, isolated

        if self.ran or self.failure is not None:
            return
        asked = self._model_endpoints
        run = self._client.loaded.resolve(asked.names, asked.fetches, self._feeds, asked.targets)
        try:
            with isolated(self._client, run, copies_variables=True) as measuring:
                checked_plan = plan(measuring.session(), run)
                with measuring.progress("running"):
                    _, readings = summarise_plan(checked_plan, "shape", self._feeds, None, lambda: measuring.cancel)
        except ElementsNeededError as error:
            self.failure = "; ".join(filter(None, [error.message, error.without_consume().hint]))
            return
        except (InputError, TensorFlowError) as error:
            if self._strict:
                raise
            self.failure = error.message
            return
        self._measured = {ref: [tuple(each.tolist()) for each in seen.values()] for ref, seen in readings.items()}


def _full_shape(spec: TensorSpec) -> Sizes | None:
    """Return the shape if it is fully defined, or else None."""
    if spec.shape is None or None in spec.shape:
        return None
    return tuple(size or 0 for size in spec.shape)


def _is_handle(spec: TensorSpec) -> bool:
    return spec.dtype is None or spec.dtype.kind == "opaque"


def _is_small(constant: TensorSpec) -> bool:
    return element_count(constant) <= _MAX_CONSTANT_ELEMENTS
