"""Run an instrumented copy of a plan: once to summarise every tensor, then again for those that are wanted in full."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TypedDict

import numpy as np

from tfsh._cancel import CancelToken
from tfsh._errors import Error, InputError, StatusError, listed
from tfsh._graph import dtypes
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.dtypes import Shape, TensorSpec
from tfsh._graph.graph import Graph, TensorRef
from tfsh._graph.iterations import Iteration, Selector, pad_selector
from tfsh._graph.opaque import source_line
from tfsh._graph.rewrite.feeding import FeedTarget, with_feeds
from tfsh._graph.rewrite.flat import FlatGraph
from tfsh._graph.rewrite.flatten import flatten
from tfsh._graph.rewrite.loop_recorder import RecordedLoopValues
from tfsh._model.resolve.endpoints import RunEndpoints
from tfsh._runtime.instrument.graph import InstrumentedGraph, owner
from tfsh._runtime.instrument.side_effects import SideEffectAnalysis
from tfsh._runtime.instrument.substitution import SubstitutionGraph
from tfsh._runtime.instrument.summaries import SummaryKind, summary_dtype
from tfsh._runtime.session.loop_fetches import LoopFetches
from tfsh._runtime.session.loop_values import LoopHistory, LoopRecorder, LoopWatch, check_total, read_tap
from tfsh._runtime.session.plain_run import running_copy
from tfsh._runtime.session.plan import RunPlan
from tfsh._runtime.session.step import SessionStep, may_block
from tfsh._runtime.session.subgraph import Locate, import_subgraph
from tfsh._values.tensor import Array, Tensor, numpy_dtype

# From this many nodes on, TensorFlow's optimiser takes longer over the copy than everything else together.
_TOO_LONG_TO_OPTIMISE = 2_000
_MANY_FETCHES = 2_000  # TensorFlow searches the whole graph for each fetch of a new step
_STACKED_DTYPES = (dtypes.FLOAT32, dtypes.FLOAT64, dtypes.INT32, dtypes.INT64)  # every device can stack these


class _TensorNames(TypedDict):
    """The required keys of `TensorIdentity`."""

    tensor: str  # the full path
    name: str  # the shortest name that identifies it
    op: str


class TensorIdentity(_TensorNames, total=False):
    """The names by which a report identifies a tensor."""

    variable: str  # if the tensor is the value of one
    source: str  # the file and line of Python, for an op of a module


class InstrumentedRun:
    """An instrumented copy of a plan, added to the plan's session. Make it from a plan that `isolated` allows.

    `names` resolves every tensor of `graph`. `feeds` and `fetches` are the plan's, as tensors of `graph`. With
    `keep_compiled`, a jit_compile function stays one node, which computes as it does in a plain run.
    """

    def __init__(self, plan: RunPlan, kind: SummaryKind, *, keep_compiled: bool = False) -> None:
        self._plan = plan
        self._keeps_compiled = keep_compiled
        resolved, model = plan.resolved, plan.session.model
        wanted = resolved.endpoints._replace(fetches={name: resolved.endpoints.fetches[name] for name in plan.fetches})
        feed_types = {name: spec.dtype for name, spec in plan.feed_specs.items()}
        flat, endpoints = (
            _around_compiled(wanted, feed_types) if keep_compiled else wanted.inline_all(feed_types, loops=True)
        )
        self.names, self.feeds, self.fetches = endpoints.names, endpoints.feeds, endpoints.fetches
        analysis = SideEffectAnalysis(flat, [*self.fetches.values(), *resolved.targets], self.names.lookup)
        alone = len(analysis.order) > _TOO_LONG_TO_OPTIMISE and not (
            analysis.needs_state or analysis.opaque or model.source.weights_skipped or plan.session.link
        )
        self._session = plan.session.keep(InstrumentedRun, plan.session.unoptimised) if alone else plan.session
        scope = self._session.scope()
        self.graph = InstrumentedGraph(
            analysis, lambda name: model.with_weights.graph.nodes[name], scope, kind, alone=alone
        )
        self._session.extend(self.graph.nodes, producer=model.graph_def.versions.producer, dry_run=not alone)
        self._lock = threading.Lock()  # the private variables serve one command at a time
        self._given_feeds: Mapping[str, Tensor] = {}
        self._feed_values: dict[TensorRef, Tensor] = {}
        self._measured: dict[TensorRef, Tensor] = {}
        self._uninitialised: set[str] = set()
        self._cancel = CancelToken()

    @contextmanager
    def using(self, feeds: Mapping[str, Tensor], seed: int | None, cancel: CancelToken) -> Iterator[None]:
        """Set the feeds and the random seed for the block. Call `measure` in it first, and then any other method."""
        graph, live = self.graph, self._plan.session
        with cancel.holding(self._lock), live.queue_activity.using(self._plan.queue_uses):
            self._given_feeds, self._cancel = feeds, cancel
            given = {graph.locate(ref): feeds[name] for name, ref in self.feeds.items() if ref in graph.types}
            self._feed_values = {**given, graph.seed: Tensor(dtypes.INT64, np.array([seed or 0, 0], np.int64))}
            flags = self._run([copy.is_set for copy in graph.variable_copies.values()])
            self._uninitialised = {
                name for name, flag in zip(graph.variable_copies, flags, strict=True) if not flag.array
            }
            try:
                yield
            finally:
                self._given_feeds, self._feed_values, self._measured, self._cancel = {}, {}, {}, CancelToken()
                with suppress(Error):
                    self._run([], [copy.drop for copy in graph.variable_copies.values() if copy.drop])

    def _run(self, fetches: Sequence[TensorRef], targets: Sequence[str] = ()) -> list[Tensor]:
        if not (fetches or targets):
            return []
        session, feeds = self._session, tuple(self._feed_values)
        step = session.once(
            (self, feeds, *fetches, *targets),
            lambda: SessionStep(session, feeds, fetches, targets, may_block(self._plan.ops)),
        )
        return self._plan.queue_waits.run(step, list(self._feed_values.values()), self._cancel)[1]

    def _run_from_start(self, fetches: Sequence[TensorRef]) -> dict[TensorRef, Tensor]:
        """Reset the private variables to the model's values, then run and return `fetches`."""
        self._run(
            [], [copy.fill for name, copy in self.graph.variable_copies.items() if name not in self._uninitialised]
        )
        wanted = list(dict.fromkeys(fetches))
        return dict(zip(wanted, self._run(wanted), strict=True))

    def measure(self, prefetch: Sequence[TensorRef] = ()) -> dict[TensorRef, Array]:
        """Run, and return the summary of each tensor outside loops that was computed.

        Later fetches see the same values, because nondeterministic tensors are fed from this run. The run also
        keeps the values of `prefetch` where it can, which saves `fetch` a run of its own.
        """
        graph, logs, joined = self.graph, self.graph.loop_summaries, self.graph.joined_summaries
        unset = {ref for name in self._uninitialised for ref in graph.outputs[name]}
        summaries = {ref: summary for ref, summary in graph.summaries.items() if ref not in unset}
        flags = self._branch_flags()
        wanted = [*summaries.values(), *graph.absent.values(), *graph.nondeterministic.values(), *flags.values()]
        if joined:
            wanted += [joined.values, joined.lengths]
        if joined and len(prefetch) < _MANY_FETCHES:
            always_computed = set(joined.tensors)
            located = [graph.locate(ref) for ref in prefetch if ref in always_computed]
            wanted += [ref for ref in located if ref not in self._feed_values]
        if logs:
            wanted += logs.fetches()
        with running_copy(self._plan, self._given_feeds, self._cancel, is_uncompiled=not self._keeps_compiled):
            self._measured = results = self._run_from_start(wanted)
        if logs:
            check_total(results[logs.total])
        for ref, safe in graph.nondeterministic.items():
            if ref not in flags or not results[flags[ref]].array:
                self._feed_values[graph.locate(ref)] = results[safe]
        self._in_loops(self._single_iteration_feeds(), alone=False)
        absent = {ref for ref, flag in graph.absent.items() if results[flag].array}
        found = {ref: results[summary].array for ref, summary in summaries.items() if ref not in absent}
        if joined:
            found.update(joined.split(results))
        return found

    def _branch_flags(self) -> dict[TensorRef, TensorRef]:
        """Return, for each nondeterministic tensor in a branch, the flag which says that the branch was not taken."""
        graph = self.graph
        return {
            ref: TensorRef(safe.node, 1) for ref, safe in graph.nondeterministic.items() if safe != graph.locate(ref)
        }

    def _recorded(self, tap: RecordedLoopValues, like: TensorRef, dtype: dtypes.DType) -> dict[Iteration, Tensor]:
        """Return what a tap recorded in the measuring run, by iteration. `like` is a tensor in the tap's loop."""
        found = read_tap(tap, dtype, len(self.graph.loops(like)), self._measured)
        return {iteration: found.tensor(at) for at, iteration in enumerate(found.iterations)}

    def health(self) -> list[tuple[Iteration, list[TensorRef], Array]]:
        """Like `measure`, but return (iteration, tensors, health summaries), including those inside loops.

        The iteration is () outside loops. Only iterations with a new pattern of NaNs and Infs are included.
        """
        summaries = self.measure()
        found: list[tuple[Iteration, list[TensorRef], Array]] = []
        if summaries:
            found.append(((), list(summaries), np.array(list(summaries.values()))))
        for refs, tap in self.graph.loop_summaries.tables if self.graph.loop_summaries else ():
            for iteration, table in self._recorded(tap, refs[0], dtypes.FLOAT64).items():
                is_used = [[not self.is_overwritten(ref, iteration)] for ref in refs]
                found.append((iteration, refs, table.array * is_used))
        return found

    def is_fed_in_loop(self, ref: TensorRef) -> bool:
        """Return whether a feed replaces the value of `ref` in any iteration."""
        return ref in self._fed_at

    def is_overwritten(self, ref: TensorRef, iteration: Iteration) -> bool:
        """Return whether a feed replaces the value of `ref` in this iteration. It is still computed, but not used."""
        return any(
            all(selected in (None, number) for selected, number in zip(selector, iteration, strict=True))
            for selector in self._fed_at.get(ref, ())
        )

    @cached_property
    def _fed_at(self) -> dict[TensorRef, list[Selector]]:
        resolved = self._plan.resolved
        found: dict[TensorRef, list[Selector]] = {}
        for name, ref in resolved.feeds.items():
            if name in resolved.selectors:
                found.setdefault(ref, []).append(resolved.selectors[name])
        return found

    def summaries_by_iteration(self) -> dict[TensorRef, dict[Iteration, Array]]:
        """Like `measure`, but return the shape or range summaries of every iteration. That is () outside loops."""
        found: dict[TensorRef, dict[Iteration, Array]] = {ref: {(): summary} for ref, summary in self.measure().items()}
        for ref, tap in self.graph.loop_summaries.per_iteration.items() if self.graph.loop_summaries else ():
            if recorded_values := self._recorded(tap, ref, summary_dtype(self.graph.summary_kind)):
                found[ref] = {iteration: tensor.array for iteration, tensor in recorded_values.items()}
        return found

    def fetch(self, refs: Sequence[TensorRef]) -> dict[TensorRef, Tensor]:
        """Return the full values of `refs`. None of them may be in a loop, or in a branch that is not taken."""
        located = {ref: self.graph.locate(ref) for ref in refs}
        known = {**self._measured, **self._feed_values}
        wanted = [ref for ref in located.values() if ref not in known]
        results = {**known, **(self._run_from_start(wanted) if wanted else {})}
        return {ref: results[each] for ref, each in located.items()}

    def fetch_stacked(self, shapes: Mapping[TensorRef, Shape]) -> dict[TensorRef, Tensor]:
        """Like `fetch`, for tensors of known shapes. If there are very many, those of one shape are fetched as one."""
        if len(shapes) < _MANY_FETCHES:
            return self.fetch(list(shapes))
        alike: dict[tuple[dtypes.DType | None, Shape], list[TensorRef]] = {}
        for ref, shape in shapes.items():
            alike.setdefault((self.graph.types[ref], shape), []).append(ref)
        groups = [tuple(refs) for (dtype, _), refs in alike.items() if dtype in _STACKED_DTYPES and len(refs) > 1]
        stacks = self._session.once((self, "stacks", *groups), lambda: self._add_stacks(groups))
        stacked = {ref for refs in groups for ref in refs}
        others = {ref: self.graph.locate(ref) for ref in shapes if ref not in stacked}
        wanted = [*stacks, *(ref for ref in others.values() if ref not in self._feed_values)]
        results = {**self._feed_values, **self._run_from_start(wanted)}
        found = {ref: results[located] for ref, located in others.items()}
        for refs, stack in zip(groups, stacks, strict=True):
            dtype, rows = results[stack].dtype, results[stack].array
            found.update((ref, Tensor(dtype, rows[index, ...])) for index, ref in enumerate(refs))
        return found

    def _add_stacks(self, groups: Sequence[Sequence[TensorRef]]) -> list[TensorRef]:
        """Add a node that stacks each group of tensors."""
        builder = GraphBuilder(self._session.scope())
        stacks = [
            builder.node("Pack", *map(self.graph.locate, refs), N=len(refs), T=self.graph.types[refs[0]])
            for refs in groups
        ]
        self._session.extend(builder.new_nodes, dry_run=False)
        return stacks

    def recompute(self, refs: Sequence[TensorRef], substitutes: Mapping[TensorRef, Tensor]) -> list[Tensor]:
        """Return what the ops of `refs` compute if the consumers of some of them are given `substitutes` instead.

        `refs` must be outside loops and branches. One added graph serves for any choice of substitutes among them.
        """
        session, graph = self._session, self.graph
        types = {graph.locate(ref): graph.types[ref] or dtypes.FLOAT32 for ref in refs}

        def add_graph() -> tuple[SubstitutionGraph, Locate]:
            edit = SubstitutionGraph(self._added_graph, types)
            roots = [*types, *(ref for feeds in edit.feeds.values() for ref in feeds)]
            return edit, import_subgraph(session, edit.graph, edit.edited, roots, lambda ref: ref)

        edit, locate = session.once((self, SubstitutionGraph, *refs), add_graph)
        plain_feeds, extra_feeds = self._feed_values, {}
        for ref, (located, dtype) in zip(refs, types.items(), strict=True):
            feeds = edit.feeds[located]
            extra_feeds[locate(feeds.is_used)] = Tensor(dtypes.BOOL, np.array(ref in substitutes))
            extra_feeds[locate(feeds.value)] = substitutes.get(ref) or Tensor(dtype, np.zeros((), numpy_dtype(dtype)))
        wanted = [locate(located) for located in types]
        self._feed_values = {**plain_feeds, **extra_feeds}
        try:
            results = {**plain_feeds, **self._run_from_start([ref for ref in wanted if ref not in plain_feeds])}
        finally:
            self._feed_values = plain_feeds
        return [results[ref] for ref in wanted]

    def can_repeat(self, ref: TensorRef) -> bool:
        """Return whether the loop around `ref` gives the same values, and has no side effects, if it is run again."""
        return self.graph.loops(ref)[0] not in self.graph.analysis.nondeterministic_loops

    @cached_property
    def _added_graph(self) -> Graph:
        return Graph({node.name: node for node in self.graph.nodes}, self.graph.flat.functions)

    def histories(self, refs: Sequence[TensorRef], selector: Selector = ()) -> dict[TensorRef, LoopHistory]:
        """Return the values of tensors in loops that `can_repeat`. `selector` picks iterations, outermost first."""
        graph, watches = self.graph, {}
        for ref in refs:
            depth, dtype = len(graph.loops(ref)), graph.types[ref] or dtypes.FLOAT32
            watches[ref] = LoopWatch(graph.locate(ref), dtype, pad_selector(selector[:depth], depth))
        recorder = self._session.once(
            (self, *watches.values()), lambda: LoopRecorder(self._added_graph, list(watches.values()))
        )
        readings = recorder.read(self._run_taps(recorder))
        return {ref: readings.history(watch) for ref, watch in watches.items()}

    def _run_taps(self, recorder: LoopRecorder) -> list[Tensor]:
        """Add a recorder's taps to the session, run them, and return the values of its fetches."""
        session = self._session
        locate = session.once(
            recorder,
            lambda: import_subgraph(session, recorder.graph, recorder.edited, recorder.fetches, lambda ref: ref),
        )
        fetches = [locate(ref) for ref in recorder.fetches]
        results = self._run_from_start(fetches)
        return [results[ref] for ref in fetches]

    def outputs(self) -> dict[str, Tensor]:
        """Return the results that a plain run of the plan gives, with notes about any missing iterations."""
        looped = {name: ref for name, ref in self.fetches.items() if self.graph.loops(ref)}
        plain = {name: ref for name, ref in self.fetches.items() if name not in looped}
        values = self.fetch(list(plain.values()))
        found = {name: values[ref] for name, ref in plain.items()}
        if unrepeatable := [name for name, ref in looped.items() if not self.can_repeat(ref)]:
            message = f"{listed(unrepeatable)} is in a loop with side effects or random ops that cannot be repeated"
            raise InputError(message, "fetch it with `run`, or name what leaves the loop", code="UNIMPLEMENTED")
        for results in self._in_loops(looped, alone=not found, note_gaps=True):
            found.update(results)
        return found

    def _in_loops(
        self, refs: Mapping[str, TensorRef], *, alone: bool, note_gaps: bool = False
    ) -> Iterable[dict[str, Tensor]]:
        """Return the values that these names select inside loops. Raise if one names an iteration that never ran."""
        if not refs:
            return []
        resolved, graph = self._plan.resolved, self.graph
        fetches = {name: (graph.locate(ref), TensorSpec(graph.types[ref])) for name, ref in refs.items()}
        loop_fetches = self._session.once(
            (self, LoopFetches, *refs), lambda: LoopFetches(resolved, self._added_graph, fetches)
        )
        return loop_fetches.results(self._run_taps(loop_fetches.recorder), alone=alone, note_gaps=note_gaps).values()

    def _single_iteration_feeds(self) -> dict[str, TensorRef]:
        """Return the feeds that apply to a single iteration of a repeatable loop."""
        resolved = self._plan.resolved
        single = [name for name in resolved.feeds if None not in resolved.selectors.get(name, (None,))]
        refs = {name: resolved.feeds[name] for name in single}
        return {name: ref for name, ref in refs.items() if ref in self.graph.types and self.can_repeat(ref)}

    def inputs_and_value(self, ref: TensorRef, iteration: Iteration) -> dict[TensorRef, Tensor]:
        """Return the inputs of the op that computed `ref` in this iteration, and then `ref`. Some may be missing."""
        graph, logs = self.graph, self.graph.loop_summaries
        dtype_of = graph.with_inputs(ref)
        found = self.fetch([each for each in dtype_of if not graph.loops(each)])
        if iteration and self.can_repeat(ref):
            for each, values in self.histories([each for each in dtype_of if each not in found], iteration).items():
                if values.iterations:
                    found[each] = values.tensor(0)
        elif iteration and logs:
            for each, tap in logs.evidence.get(ref, {}).items():
                recorded_values = self._recorded(tap, each, dtype_of[each])
                if iteration in recorded_values:
                    found[each] = recorded_values[iteration]
        return {each: found[each] for each in dtype_of if each in found}

    def identify(self, ref: TensorRef) -> TensorIdentity:
        """Return the names of `ref` as the user knows it in the model."""
        flat, names = self.graph.flat, self.names
        ref = self.graph.source(ref)
        name = next((name for name, each in self.feeds.items() if each == ref), None)
        if name is not None:
            shown = self._plan.resolved.endpoints.feeds[name]
        else:
            shown = flat.original_ref(ref) if owner(ref) == ref.node else TensorRef(owner(ref))
        node = flat.calls.get(shown.node) or flat.nodes[shown.node]
        found = TensorIdentity(tensor=str(shown), name=name or names.label(shown, "fetch"), op=node.op)
        if source := source_line(node):
            found["source"] = source
        if ref in self.graph.variable_of:
            found["variable"] = names.short_name(self.graph.variable_of[ref])
        return found

    def notes(self) -> list[str]:
        """Return notes on how this run differs from the model's own, apart from the notes that the plan gives."""
        graph, short = self.graph, self.names.short_name
        analysis, notes = graph.analysis, []
        if graph.seeded_ops:
            notes.append("random ops used --seed, so another seed may give another answer")
        if analysis.skipped:
            notes.append(f"left out for their side effects: {listed(map(short, analysis.skipped), 4)}")
        if analysis.side_effecting:
            needed = listed(map(short, analysis.side_effecting), 4)
            notes.append(f"ran with their side effects, as the result needs them: {needed}")
        return notes + [
            note for note in graph.flat.uncompiled_notes(graph.order) if note not in self._plan.resolved.notes
        ]


def instrument(plan: RunPlan, kind: SummaryKind) -> InstrumentedRun:
    """Return the cached instrumented run of a plan, with every function inlined."""
    return plan.session.once((plan, kind), lambda: InstrumentedRun(plan, kind))


def instrument_compiled(plan: RunPlan, kind: SummaryKind) -> InstrumentedRun | None:
    """Return an instrumented run that keeps jit_compile functions compiled.

    Return None if the plan has no such function, or names tensors inside one.

    XLA clamps indices, saturates casts and draws random numbers in its own way, so only this one matches a plain run.
    """

    def make() -> InstrumentedRun | None:
        endpoints = plan.resolved.endpoints
        flat = endpoints.names.inline_needed_by(endpoints.roots, loops=True).flat
        inside = tuple(f"{call}/" for call in flat.compiled)
        if not inside or any(ref.node.startswith(inside) for ref in endpoints.refs if ref.node in flat.inner):
            return None
        needed = flat.needed(endpoints.in_flat_graph(flat).roots)
        if not any(name.startswith(inside) for name in needed):
            return None
        return InstrumentedRun(plan, kind, keep_compiled=True)

    return plan.session.once((plan, kind, instrument_compiled), make)


def summarise_plan(
    plan: RunPlan, kind: SummaryKind, feeds: Mapping[str, Tensor], seed: int | None, start: Callable[[], CancelToken]
) -> tuple[InstrumentedRun, dict[TensorRef, dict[Iteration, Array]]]:
    """Run and summarise a plan. If that fails with everything inlined, retry with jit_compile functions compiled.

    `start` is called just before each attempt, and returns its Cancel.
    """
    try:
        inlined = instrument(plan, kind)
        with inlined.using(feeds, seed, start()):
            return inlined, inlined.summaries_by_iteration()
    except StatusError:
        if (compiled := instrument_compiled(plan, kind)) is None:
            raise
    with compiled.using(feeds, seed, start()):
        return compiled, compiled.summaries_by_iteration()


def _around_compiled(
    endpoints: RunEndpoints, feed_types: Mapping[str, dtypes.DType | None]
) -> tuple[FlatGraph, RunEndpoints]:
    """Like `RunEndpoints.opened` with loops, except that jit_compile functions are not inlined."""
    names = endpoints.names.inline_needed_by(endpoints.roots, loops=True)
    roots = map(names.top_level_ref, endpoints.refs)
    graph = names.model.with_weights.graph
    flat = flatten(graph, roots, names.lookup, branches=True, loops=True, keep_compiled=True, modules=names.modules)
    endpoints = endpoints._replace(names=names).in_flat_graph(flat)
    feeds = {
        name: FeedTarget(endpoints.feeds[name], dtype or dtypes.FLOAT32, endpoints.selector(name))
        for name, dtype in feed_types.items()
    }
    fed = with_feeds(flat, feeds)
    return fed.flat, endpoints.in_flat_graph(fed.flat)._replace(feeds={**endpoints.feeds, **fed.placeholders})
