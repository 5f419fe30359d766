"""The inner tensors that two runs have in common, in the order that data flows, and the first where they part."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, cast

from tfsh._analysis.diff.documents import Errors, TensorErrors
from tfsh._analysis.diff.errors import Tolerance
from tfsh._analysis.diff.pairing import Pairing, Side
from tfsh._analysis.diff.weights import batches
from tfsh._graph.graph import PLACEHOLDERS, Ref
from tfsh._graph.rewrite.replica import owner
from tfsh._runtime.session.probe import Trial
from tfsh._tasks.diff.pair import Pair, Run
from tfsh._values.tensor import Tensor


class Twins(NamedTuple):
    """One tensor in both models."""

    ref: Ref
    other: Ref
    a: Tensor
    b: Tensor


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
        self.pairs = {ref: pairing.counterpart(ref) for ref in _computed(ours)}

    def twins(self, a: Run, b: Run) -> Iterator[Twins]:
        """Those that both runs computed. They are fetched some at a time, so that they need not all fit in memory."""
        beside = self._pair.other.beside
        ours, theirs = beside(a.open, b.open)
        pairs = {ref: other for ref, other in self.pairs.items() if ref in a.sizes and other in b.sizes}
        for refs in batches((ref, max(a.sizes[ref], b.sizes[other])) for ref, other in pairs.items()):
            first, second = beside(lambda: ours.fetch(refs), lambda: theirs.fetch([pairs[ref] for ref in refs]))  # noqa: B023
            for ref in refs:
                yield Twins(ref, pairs[ref], first[ref], second[pairs[ref]])
            del first, second

    def named(self, ref: Ref, other: Ref, errors: Errors) -> TensorErrors:
        names = {**self._ours.identify(ref), "other_tensor": self._theirs.identify(other)["tensor"]}
        return cast(TensorErrors, {**names, **errors})

    def first_divergence(self, a: Run, b: Run, tolerance: Tolerance) -> TensorErrors | None:
        for twins in self.twins(a, b):
            errors = tolerance.between(twins.a, twins.b)
            if not errors["same"]:
                return self.named(twins.ref, twins.other, errors)
        return None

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
        if replica.flat.nodes[name].op not in PLACEHOLDERS and (
            not fed.isdisjoint(map(owner, replica.inputs[name])) or (replica.inputs[name] and not attempt.feeds)
        ):
            fed.add(name)
            found += [] if replica.flat.is_wiring(name) else replica.outputs[name]
    return found
