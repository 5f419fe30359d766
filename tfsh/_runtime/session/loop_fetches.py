"""Fetch tensors inside while loops: turn fetches such as `h`, `h@2` and `h@*` into their results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from tfsh._errors import InputError, StatusError, listed
from tfsh._graph import dtypes, flow
from tfsh._graph.dtypes import TensorSpec
from tfsh._graph.graph import Graph, TensorRef
from tfsh._graph.iterations import at_iteration
from tfsh._model.resolve.run import ResolvedRun
from tfsh._notes import note
from tfsh._runtime.session.loop_values import LoopHistory, LoopRecorder, LoopWatch, RecordedLoops
from tfsh._text import quoted
from tfsh._values.tensor import Tensor


class LoopFetches:
    """The fetches and targets of a run that are inside loops of `graph`.

    `recorder` has the nodes to add and the tensors to fetch. For each feed inside a loop, `overwritten` has a scalar
    that has a value only in the iterations that used the feed.
    """

    def __init__(
        self,
        resolved: ResolvedRun,
        graph: Graph,
        fetches: Mapping[str, tuple[TensorRef, TensorSpec]],
        overwritten: Mapping[str, TensorRef] = MappingProxyType({}),
        targets: Sequence[TensorRef] = (),
    ) -> None:
        self._resolved, self._specs = resolved, {name: spec for name, (_, spec) in fetches.items()}
        self._fetches: dict[str, LoopWatch] = {}
        for name, (ref, spec) in fetches.items():
            if spec.dtype is None or spec.dtype.kind == "opaque":
                raise InputError(
                    f"{name} is a {spec.dtype} in a loop, which has no values to show", code="UNIMPLEMENTED"
                )
            self._fetches[name] = LoopWatch(ref, spec.dtype, resolved.selectors[name])
        # A feed for an iteration that never runs would otherwise be ignored silently.
        needed = set(resolved.needed)
        self._feeds = {
            name: LoopWatch(taken, dtypes.BOOL, resolved.selectors[name])
            for name, taken in overwritten.items()
            if resolved.feeds[name].node in needed and None not in resolved.selectors[name]
        }
        self.recorder = LoopRecorder(graph, [*self._fetches.values(), *self._feeds.values()], targets)

    def results(
        self, fetched: Sequence[Tensor], *, alone: bool, note_gaps: bool = False
    ) -> dict[str, dict[str, Tensor]]:
        """Return the results of each fetch, by fetch name and then by result key.

        `alone` says that the run has no other results, so that finding none here is an error. With `note_gaps`, notes
        name each fetch that has no result, and each stack that skips iterations.
        """
        recorded = self.recorder.read(fetched)
        for name, watch in self._feeds.items():
            if not recorded.history(watch).iterations:
                raise self._explain_empty(recorded, name, watch, "was not overwritten")[0]
        found = {name: self._result(recorded, name, watch) for name, watch in self._fetches.items()}
        if alone and found and not any(found.values()):
            raise self._explain_empty(recorded, *next(iter(self._fetches.items())))[0]
        if note_gaps:
            self._note_gaps(recorded, found)
        return found

    def _note_gaps(self, recorded: RecordedLoops, found: Mapping[str, Mapping[str, Tensor]]) -> None:
        skipping = []
        for name, watch in self._fetches.items():
            if not found[name] and name not in self._resolved.glob_matches:
                note(self._explain_empty(recorded, name, watch)[0].message)
            elif name in found[name] and watch.selector[-1] is None and recorded.history(watch).has_gaps():
                skipping.append(name)
        if skipping:
            every = quoted(skipping[0] + (",*" if "@" in skipping[0] else "@*"))
            names = listed(skipping, 4)
            note(f"stacked without the iterations that took another branch: {names}; {every} shows their numbers")

    def _result(self, recorded: RecordedLoops, name: str, watch: LoopWatch) -> dict[str, Tensor]:
        """Return one fetch's results: one iteration, all iterations stacked, or one result per iteration."""
        history, resolved = recorded.history(watch), self._resolved
        stem, typed_selector = resolved.names.split(name)
        is_match = name in resolved.glob_matches
        if not history.iterations:
            error, is_missing = self._explain_empty(recorded, name, watch)
            if is_match:
                return {}
            if is_missing:
                raise error
        if None in (typed_selector or ()):
            return _per_iteration(stem, history)
        if None not in watch.selector:
            return {name: history.tensor(0)}
        if stack := history.stacked(self._specs[name]):
            return {name: stack}
        if is_match:
            return _per_iteration(stem, history)
        raise history.stacking_error(name)

    def _explain_empty(
        self, recorded: RecordedLoops, name: str, watch: LoopWatch, problem: str = "has no value"
    ) -> tuple[StatusError, bool]:
        labels = [self._resolved.names.short_name(flow.loop_name(frame)) for frame in self.recorder.loops(watch)]
        return recorded.explain_empty(watch, name, labels, problem)


def _per_iteration(stem: str, history: LoopHistory) -> dict[str, Tensor]:
    """Return one result per iteration, with keys such as `h@0` and `h@1`."""
    return {at_iteration(stem, iteration): history.tensor(at) for at, iteration in enumerate(history.iterations)}
