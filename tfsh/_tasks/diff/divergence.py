"""The inner tensors that two runs have in common, in the order that data flows, and the first where they part."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar, cast

from tfsh._analysis.diff.documents import Errors, TensorErrors
from tfsh._analysis.diff.errors import Tolerance
from tfsh._analysis.diff.pairing import Pairing, Side
from tfsh._analysis.diff.weights import batches
from tfsh._errors import listed
from tfsh._graph import flow
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import PLACEHOLDERS, Ref
from tfsh._graph.iterations import Iteration
from tfsh._graph.rewrite.replica import owner
from tfsh._runtime.session.probe import Trial
from tfsh._runtime.session.watch import History, TooMuch
from tfsh._tasks.diff.pair import Pair, Run
from tfsh._values.tensor import Tensor

_T = TypeVar("_T")


class Twins(NamedTuple):
    """One tensor in both models."""

    ref: Ref
    other: Ref
    a: Tensor
    b: Tensor
    iterations: Sequence[Iteration] | None = None  # in a loop, what the first axis of both stands for


class Inside:
    """It keeps what holds for every run of a pair: which tensor is which."""

    def __init__(self, pair: Pair, a: Run, b: Run) -> None:
        self._pair = pair
        self._ours, self._theirs = ours, theirs = pair.other.beside(a.open, b.open)
        pairing = Pairing(
            Side(ours.replica.flat, ours.replica.order),
            Side(theirs.replica.flat, theirs.replica.order),
            [(ours.feeds[name], theirs.feeds[other]) for name, other in pair.inputs.items()],
            [(ours.fetches[name], theirs.fetches[other]) for name, other in pair.outputs.items()],
        )
        found = ((ref, pairing.counterpart(ref)) for ref in sorted(_computed(ours), key=self._earliest))
        self.pairs = {
            ref: other for ref, other in found if len(ours.replica.loops(ref)) == len(theirs.replica.loops(other))
        }

    def _earliest(self, ref: Ref) -> list[int]:
        replica = self._ours.replica
        return replica.time(ref, (0,) * len(replica.loops(ref)))

    def twins(self, a: Run, b: Run) -> Iterator[Twins]:
        """Those that both runs computed. They are fetched some at a time, so that they need not all fit in memory."""
        ours, theirs = self._pair.other.beside(a.open, b.open)
        sizes = []
        for ref, other in self.pairs.items():
            if ref not in a.sizes or other not in b.sizes:
                continue
            if not ours.replica.loops(ref) or (ours.can_repeat(ref) and theirs.can_repeat(other)):
                sizes.append((ref, max(a.sizes[ref], b.sizes[other])))
            else:
                loop = ours.names.short(flow.loop_name(ours.replica.loops(ref)[0]))
                self._pair.note_once(f"only what leaves the loop {loop} was compared, as it cannot be run twice alike")
        for refs in batches(sizes):
            plain = [ref for ref in refs if not ours.replica.loops(ref)]
            first, second = self._both(Trial.fetch, plain)
            looped = self._histories([ref for ref in refs if ref not in first])
            for ref in refs:
                if ref in first:
                    yield Twins(ref, self.pairs[ref], first[ref], second[self.pairs[ref]])
                elif ref in looped:
                    yield from _in_common(ref, self.pairs[ref], *looped.pop(ref))
            del first, second

    def _both(self, read: Callable[[Trial, list[Ref]], _T], refs: list[Ref]) -> tuple[_T, _T]:
        others = [self.pairs[ref] for ref in refs]
        return self._pair.other.beside(lambda: read(self._ours, refs), lambda: read(self._theirs, others))

    def _histories(self, refs: list[Ref]) -> dict[Ref, tuple[History, History]]:
        if not refs:
            return {}
        try:
            first, second = self._both(Trial.histories, refs)
        except TooMuch:
            names = listed(self._ours.identify(ref)["name"] for ref in refs)
            self._pair.note_once(f"not compared, as the values of all iterations are too large to keep: {names}")
            return {}
        return {ref: (self._used(ref, first[ref]), second[self.pairs[ref]]) for ref in refs}

    def _used(self, ref: Ref, values: History) -> History:
        return values.only({each for each in values.iterations if not self._ours.is_overwritten(ref, each)})

    def named(self, ref: Ref, other: Ref, errors: Errors) -> TensorErrors:
        names = {**self._ours.identify(ref), "other_tensor": self._theirs.identify(other)["tensor"]}
        return cast(TensorErrors, {**names, **errors})

    def first_divergence(self, a: Run, b: Run, tolerance: Tolerance) -> TensorErrors | None:
        """In a loop, the earliest iteration counts for more than the order of the tensors."""
        found, earliest = None, None
        for twins in self.twins(a, b):
            if earliest is not None and self._earliest(twins.ref) > earliest:
                break
            if apart := _first_apart(twins, tolerance):
                iteration, errors = apart
                time = self._ours.replica.time(twins.ref, iteration)
                if earliest is None or time < earliest:
                    found, earliest = self.named(twins.ref, twins.other, errors), time
                    found["iteration"] = list(iteration)
                if not iteration:
                    break
        return found

    def output(self, name: str, errors: Errors) -> TensorErrors | None:
        """For when nothing diverges before an output does."""
        if name not in self._ours.fetches or name not in self._pair.outputs:
            return None
        return self.named(self._ours.fetches[name], self._theirs.fetches[self._pair.outputs[name]], errors)


def _computed(attempt: Trial) -> list[Ref]:
    """What comes of the feeds, in dependency order. A weight that differs is reported as a weight."""
    replica = attempt.replica
    fed = {ref.node for ref in attempt.feeds.values()}
    found = []
    for name in replica.order:
        op, inputs = replica.flat.nodes[name].op, replica.inputs[name]
        is_fed = not fed.isdisjoint(map(owner, inputs)) or (inputs and not attempt.feeds)
        # A loop's variable may start as a constant, and meet the feeds on its way round.
        if op not in PLACEHOLDERS and (is_fed or (op in flow.MERGES and replica.survey.is_loop_variable(name))):
            fed.add(name)
            if op in flow.EXITS or not replica.flat.is_wiring(name):
                # A Merge's second output only says which input it took.
                found += replica.outputs[name][: 1 if op in flow.MERGES else None]
    return found


def _in_common(ref: Ref, other: Ref, a: History, b: History) -> Iterator[Twins]:
    """The iterations that both have, in one stack if their shapes allow. What made one go elsewhere differs earlier."""
    shared = set(a.iterations).intersection(b.iterations)
    a, b = a.only(shared), b.only(shared)
    first, second = a.stacked(Spec()), b.stacked(Spec())
    if shared and first and second:
        yield Twins(ref, other, first, second, a.iterations)
        return
    for at, iteration in enumerate(a.iterations):
        first, second = (Tensor(each.dtype, each.tensor(at).array[None]) for each in (a, b))
        yield Twins(ref, other, first, second, [iteration])


def _first_apart(twins: Twins, tolerance: Tolerance) -> tuple[Iteration, Errors] | None:
    def between(part: int | slice) -> Errors:
        return tolerance.between(*(Tensor(each.dtype, each.array[part, ...]) for each in (twins.a, twins.b)))

    errors = tolerance.between(twins.a, twins.b)
    if errors["same"]:
        return None
    if twins.iterations is None:
        return (), errors
    at = bisect_left(range(len(twins.iterations)), True, key=lambda end: not between(slice(end + 1))["same"])
    return twins.iterations[at], between(at)
