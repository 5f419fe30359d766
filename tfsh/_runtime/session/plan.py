"""Turn a resolved run into a checked step of a session, so that nothing reaches the library that would crash it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tfsh._cancel import CancelToken
from tfsh._errors import StatusError, listed
from tfsh._graph import flow, protos
from tfsh._graph import functions as fn
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.catalog import OpCatalog, variable_spec
from tfsh._graph.dtypes import FLOAT32, TensorSpec
from tfsh._graph.graph import INPUT_OPS, Graph, TensorRef
from tfsh._graph.opaque import is_module_op
from tfsh._model.model import Model
from tfsh._model.names import NameResolver
from tfsh._model.resolve.run import ResolvedRun, merge_specs
from tfsh._runtime.session.queue_waits import QueueWaits
from tfsh._runtime.session.session import GraphSession
from tfsh._runtime.session.step import SessionStep, may_block
from tfsh._runtime.session.traffic import queue_uses

if TYPE_CHECKING:
    from tfsh._runtime.session.loop_fetches import LoopFetches
    from tfsh._runtime.session.subgraph import Locate
    from tfsh._values.tensor import Tensor


def locator(session: GraphSession, names: NameResolver, flattened: bool) -> Locate:
    """Return a function that maps tensors of the model, or of its flattened graph, to tensors of the session."""
    if names.signature and names.signature.call:
        _add_function_call(session, names.model)
    return session.add_flattened(names.flat) if flattened else lambda ref: ref


def _add_function_call(session: GraphSession, model: Model) -> None:
    """Add the nodes that make a function a signature, unless the session has them."""
    from tfsh._model.function_signatures import ModelWithCall

    assert isinstance(model, ModelWithCall)
    session.keep((ModelWithCall, model.call), lambda: session.extend(model.call_nodes, new_functions=model.copies))


def feed_spec(session: GraphSession, names: NameResolver, name: str) -> TensorSpec:
    """Return the dtype and shape that a value fed to `name` must have."""
    names = names.inline_for([name], loops=True)
    ref, port = names.tensor(name, "feed"), names.signature_port(name, "feed")
    (known,) = session.specs([locator(session, names, names.is_inner(ref))(ref)])
    return merge_specs(known, port.spec if port else TensorSpec())


def _arrange_fetches(
    fetches: Mapping[str, TensorRef], fed: Sequence[TensorRef]
) -> tuple[list[TensorRef], list[tuple[str, int]]]:
    """Return the tensors to ask TensorFlow for, and each fetch's index in the fed values followed by those tensors.

    TensorFlow refuses to fetch what is fed, and a tensor need only be fetched once.
    """
    requested = [ref for ref in dict.fromkeys(fetches.values()) if ref not in fed]
    index = {ref: at for at, ref in enumerate([*fed, *requested])}
    return requested, [(name, index[ref]) for name, ref in fetches.items()]


def _with_modules_assembled(graph: Graph, edited: list[str], roots: list[TensorRef]) -> tuple[Graph, list[str]]:
    """Replace the ops of modules with modules that return only what `roots` need. Add their nodes to `edited`."""
    needed = [graph.nodes[name] for name in graph.needed(roots)]
    if not any(is_module_op(node.op) for node in needed):
        return graph, edited
    from tfsh._graph.stablehlo.assembler import assemble

    nodes = assemble(needed, {ref.node for ref in roots})
    modules = [node.name for node in nodes if node.name not in graph.nodes]
    return Graph({node.name: node for node in nodes}, graph.functions), edited + modules


class RunPlan:
    """A resolved run that is bound to a session. `feeds`, `fetches` and `targets` refer to the session's nodes.

    Making a plan adds any nodes that the run needs. A fetch inside a loop may give several results, whose keys are not
    among those of `fetches`.
    """

    def __init__(self, session: GraphSession, resolved: ResolvedRun) -> None:
        resolved.refuse_missing()
        self.session, self.resolved = session, resolved
        self.feed_specs = {name: feed_spec(session, resolved.names, name) for name in resolved.feeds}
        locate = locator(session, resolved.names, resolved.flattened)
        fetches = self._useful_fetches(locate)
        specs = dict(zip(fetches, session.specs([locate(ref) for ref in fetches.values()]), strict=True))
        feeds = dict(resolved.feeds)
        self._loop_fetches: LoopFetches | None = None
        self._taps: list[TensorRef] = []
        in_loops = resolved.selectors or resolved.looped_targets
        if in_loops or self._unsafe_feeds or resolved.inlines_compiled or self._inlines_module:
            locate = self._rewrite_graph(fetches, feeds, specs, locate)
        self.locate = locate
        self.feeds = {name: locate(ref) for name, ref in feeds.items()}
        self.targets = [locate(ref).node for ref in resolved.targets if ref not in resolved.looped_targets]
        self.fetches = {name: locate(ref) for name, ref in fetches.items()}
        self.fetches.update(self._variable_reads(locate))
        self.queue_uses = queue_uses(resolved.graph, resolved.needed)
        self.queue_waits = QueueWaits(session, self.queue_uses)
        plain = {name: ref for name, ref in self.fetches.items() if name not in resolved.selectors}
        self._requested, self._result_indices = _arrange_fetches(plain, list(self.feeds.values()))
        self._in_branches = {ref for name, ref in plain.items() if resolved.fetches[name].node in resolved.nesting}

    def _useful_fetches(self, locate: Locate) -> dict[str, TensorRef]:
        """Return the fetches, without the glob matches that have no output or only an opaque handle."""
        fetches, useful = self.resolved.fetches, {}
        if not self.resolved.glob_matches:
            return dict(fetches)
        described = self.session.outputs([locate(ref).node for ref in fetches.values()])
        for (name, ref), outputs in zip(fetches.items(), described, strict=True):
            dtype = outputs[ref.output].dtype if ref.output < len(outputs) else None
            if name not in self.resolved.glob_matches or (dtype and dtype.kind != "opaque"):
                useful[name] = ref
        return useful or dict(fetches)

    def _variable_reads(self, locate: Locate) -> dict[str, TensorRef]:
        """Add a read for each fetch that names a resource variable. It waits for the targets, which may update it."""
        resolved = self.resolved
        nodes = {name: resolved.graph.nodes[resolved.fetches[name].node] for name in self.fetches}
        handles = {name: node for name, node in nodes.items() if node.op == "VarHandleOp"}
        if not handles:
            return {}
        builder = GraphBuilder(self.session.scope())
        # A target in a branch may not run, and then nothing that waits for it would.
        targets = [locate(ref) for ref in resolved.targets if ref.node not in resolved.nesting]
        reads = {}
        for name, node in handles.items():
            reads[name] = builder.read(self.fetches[name], variable_spec(node).dtype or FLOAT32, after=targets)
        self.session.extend(builder.new_nodes)
        return reads

    @cached_property
    def _inlines_module(self) -> bool:
        """Whether the run needs ops of an XlaCallModule that was opened."""
        resolved = self.resolved
        return resolved.flattened and any(is_module_op(resolved.graph.nodes[name].op) for name in resolved.needed)

    @property
    def _unsafe_feeds(self) -> list[str]:
        """The feeds that need a placeholder of their own.

        Otherwise TensorFlow would refuse them, its optimiser might ignore them, or XLA would compile over them.
        """
        resolved = self.resolved
        return [
            name
            for name, ref in resolved.feeds.items()
            if name in resolved.selectors
            or resolved.graph.nodes[ref.node].op not in INPUT_OPS
            or (resolved.inlines_compiled and resolved.names.is_inner(ref))
        ]

    def _rewrite_graph(
        self,
        fetches: dict[str, TensorRef],
        feeds: dict[str, TensorRef],
        specs: Mapping[str, TensorSpec],
        locate: Locate,
    ) -> Locate:
        """Add placeholders, taps and compiled calls to the session, and point `fetches` and `feeds` at them."""
        from tfsh._graph.rewrite.compiled import recompile, with_compiled_outputs
        from tfsh._graph.rewrite.feeding import FeedTarget, with_feeds
        from tfsh._graph.rewrite.flat import FlatGraph
        from tfsh._graph.rewrite.modules import with_module_outputs
        from tfsh._runtime.session.loop_fetches import LoopFetches
        from tfsh._runtime.session.subgraph import import_subgraph

        resolved = self.resolved
        flat = resolved.names.flat if resolved.flattened else FlatGraph(resolved.graph)
        catalog = OpCatalog(resolved.names.lookup, flat.functions)
        if resolved.inlines_compiled:
            resolved.refuse_uncompiled()
            flat = with_compiled_outputs(resolved.names.flatten(resolved.copied_calls), resolved.copied_calls, catalog)
            endpoints = resolved.endpoints.in_flat_graph(flat)
            fetches.update({name: endpoints.fetches[name] for name in fetches})
            feeds.update(endpoints.feeds)
        flat, unopened = with_module_outputs(flat, set(feeds.values()))
        unsafe = {}
        for name in self._unsafe_feeds:
            unsafe[name] = FeedTarget(feeds[name], self.feed_specs[name].dtype or FLOAT32, resolved.selectors.get(name))
        fed = with_feeds(flat, unsafe)
        feeds.update(fed.placeholders)
        fetches.update({name: fed.flat.inlined_ref(ref) for name, ref in fetches.items()})
        graph: Graph = fed.flat
        edited, taps = fed.edited + unopened, []
        functions: list[protos.FunctionDef] = []
        if resolved.inlines_compiled:
            prefix = re.sub(r"\W", "_", f"{self.session.scope()}compiled")
            wanted = [*fetches.values(), *resolved.targets]
            graph, functions, moved = recompile(fed.flat, wanted, resolved.copied_calls, catalog, prefix)
            fetches.update({name: moved.get(ref, ref) for name, ref in fetches.items()})
            edited = [*flat.calls, *(name for name in graph.nodes if name not in self.session.model.graph.nodes)]
        if resolved.selectors or resolved.looped_targets:
            in_loops = {name: (ref, specs[name]) for name, ref in fetches.items() if name in resolved.selectors}
            self._loop_fetches = LoopFetches(resolved, graph, in_loops, fed.overwritten, resolved.looped_targets)
            recorder = self._loop_fetches.recorder
            graph, edited, taps = recorder.graph, edited + recorder.edited, recorder.fetches
        roots = [*fetches.values(), *fed.placeholders.values(), *resolved.targets, *taps]
        graph, edited = _with_modules_assembled(graph, edited, roots)
        locate = import_subgraph(self.session, graph, edited, roots, locate, functions)
        self._taps = [locate(ref) for ref in taps]
        return locate

    @cached_property
    def ops(self) -> set[str]:
        """The op types that may run, including those inside functions."""
        graph = self.resolved.graph
        return {
            node.op for node in fn.with_bodies((graph.nodes[name] for name in self.resolved.needed), graph.functions)
        }

    @cached_property
    def step(self) -> SessionStep:
        """The step that runs the plan.

        It fetches the requested tensors, then a not-taken flag for each of them that is in a branch, then the loop
        taps.
        """
        wanted = {ref: ref for ref in self._requested}
        in_branches = [ref for ref in wanted if ref in self._in_branches]
        if in_branches:
            builder = GraphBuilder(self.session.scope())
            for ref, spec in zip(in_branches, self.session.specs(in_branches), strict=True):
                wanted[ref] = flow.value_or_empty(builder, ref, spec.dtype or FLOAT32)
            self.session.extend(builder.new_nodes)
        flags = [TensorRef(wanted[ref].node, 1) for ref in in_branches]
        feeds = list(self.feeds.values())
        return SessionStep(
            self.session, feeds, [*wanted.values(), *flags, *self._taps], self.targets, may_block(self.ops)
        )

    def run(self, values: Mapping[str, Tensor], cancel: CancelToken, *, note_gaps: bool = False) -> dict[str, Tensor]:
        """Run with the feed `values`, and return the results by name; see `run_with`."""
        return self.run_with(None, values, cancel, note_gaps=note_gaps)[1]

    def run_with(
        self,
        options: bytes | None,
        values: Mapping[str, Tensor],
        cancel: CancelToken,
        *,
        note_gaps: bool = False,
    ) -> tuple[bytes, dict[str, Tensor]]:
        """Run with serialised RunOptions, if any, and return the serialised RunMetadata and the results.

        `values` must conform to `feed_specs`.

        With `note_gaps`, notes say which iterations the results from loops leave out.
        """
        tensors = [values[name] for name in self.feeds]
        metadata = b""
        results: list[Tensor] = []
        self.session.used = True
        if self.queue_uses:
            with self.session.queue_activity.using(self.queue_uses):
                metadata, results = self.queue_waits.run(self.step, tensors, cancel, options)
        elif self._requested or self.targets or self._taps:
            metadata, results = self.step.run_with(options, tensors, cancel)
        return metadata, self.name_results(values, results, note_gaps=note_gaps)

    def name_results(
        self, values: Mapping[str, Tensor], results: Sequence[Tensor], *, note_gaps: bool = False
    ) -> dict[str, Tensor]:
        """Convert what `step` fetched, when it was fed `values`, to the plan's results by name."""
        tensors = [*(values[name] for name in self.feeds), *results]
        outputs = {name: tensors[at] for name, at in self._result_indices}
        if self._in_branches:
            flags = tensors[len(self.feeds) + len(self._requested) : len(tensors) - len(self._taps)]
            outputs = self._drop_untaken(outputs, flags)
        if self._loop_fetches:
            found = self._loop_fetches.results(tensors[-len(self._taps) :], alone=not outputs, note_gaps=note_gaps)
            found.update((name, {name: tensor}) for name, tensor in outputs.items())
            outputs = {key: tensor for name in self.fetches for key, tensor in found.get(name, {}).items()}
        return outputs

    def _drop_untaken(self, outputs: dict[str, Tensor], flags: Sequence[Tensor]) -> dict[str, Tensor]:
        """Drop the glob matches that are in branches not taken. Raise if that leaves out a named fetch, or all."""
        in_branches = (ref for ref in self._requested if ref in self._in_branches)
        absent = {ref for ref, flag in zip(in_branches, flags, strict=True) if flag.array}
        untaken = [name for name in outputs if self.fetches[name] in absent]
        named = (
            untaken
            if len(untaken) == len(self.fetches)
            else [name for name in untaken if name not in self.resolved.glob_matches]
        )
        if named:
            raise StatusError(
                f"this run did not take the branch that holds {listed(named)}",
                "change the feeds that decide it, or fetch with a glob, which leaves such tensors out",
                code="INVALID_ARGUMENT",
            )
        return {name: tensor for name, tensor in outputs.items() if self.fetches[name] not in absent}


def plan(session: GraphSession, resolved: ResolvedRun) -> RunPlan:
    """Return the session's plan for a resolved run. It is made once, since making it may add nodes."""
    return session.once(resolved.key, lambda: RunPlan(session, resolved))
