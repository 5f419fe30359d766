"""Run two models on the same feeds: how far their outputs are apart, and the first tensor where they part."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from tfsh._analysis.diff.pairing import Pairing, Side
from tfsh._analysis.diff.weights import batches, difference_document
from tfsh._cancel import Cancel
from tfsh._graph.effects import RANDOM, Effects
from tfsh._graph.graph import PLACEHOLDERS, Ref
from tfsh._graph.rewrite.replica import owner
from tfsh._runtime.session.plan import Plan
from tfsh._runtime.session.probe import Trial, trial
from tfsh._values.compare import compare
from tfsh._values.tensor import Tensor

Document = dict[str, Any]


class Tolerance(NamedTuple):
    rtol: float
    atol: float

    def between(self, a: Tensor, b: Tensor) -> Document:
        return difference_document(a, b, compare(b, a, self.rtol, self.atol))


class Runner:
    """One model's run, which changes nothing. `stack` ends it."""

    def __init__(
        self, plan: Plan, feeds: Mapping[str, Tensor], seed: int | None, cancel: Cancel, stack: ExitStack
    ) -> None:
        self._plan, self._feeds, self._seed, self._cancel, self._stack = plan, feeds, seed, cancel, stack
        self._trial: Trial | None = None
        self.sizes: dict[Ref, int] = {}

    @property
    def trial(self) -> Trial:
        if self._trial is None:
            attempt = trial(self._plan, "size")
            self._stack.enter_context(attempt.using(self._feeds, self._seed, self._cancel))
            self._trial, self.sizes = attempt, {ref: int(size) for ref, size in attempt.measure().items()}
        return self._trial

    @property
    def notes(self) -> list[str]:
        return self._trial.notes() if self._trial else []

    def outputs(self) -> dict[str, Tensor]:
        """From the model's own graph if that is safe, since only there the optimiser fuses ops as it does in use."""
        wiring = self._plan.wiring
        effects = Effects(wiring.graph.functions, wiring.names.lookup)
        if effects.writes(wiring.graph.nodes[name] for name in wiring.needed) or any(map(RANDOM.match, self._plan.ops)):
            values = self.trial.fetch(list(self.trial.fetches.values()))
            return {name: values[ref] for name, ref in self.trial.fetches.items()}
        return self._plan.run(self._feeds, self._cancel)


def first_divergence(
    a: Runner, b: Runner, inputs: Mapping[str, str], outputs: Mapping[str, str], tolerance: Tolerance
) -> Document | None:
    """`inputs` and `outputs` lead from the names of `a` to those of `b`."""
    ours, theirs = a.trial, b.trial
    pairing = Pairing(
        Side(ours.replica.flat, ours.replica.order),
        Side(theirs.replica.flat, theirs.replica.order),
        [(ours.feeds[name], theirs.feeds[other]) for name, other in inputs.items()],
        [(ours.fetches[name], theirs.fetches[other]) for name, other in outputs.items()],
    )
    pairs = {ref: other for ref in _computed(ours) if ref in a.sizes and (other := pairing.counterpart(ref)) in b.sizes}
    for batch in batches((ref, max(a.sizes[ref], b.sizes[other])) for ref, other in pairs.items()):
        first, second = ours.fetch(batch), theirs.fetch([pairs[ref] for ref in batch])
        for ref in batch:
            if not (found := tolerance.between(first[ref], second[pairs[ref]]))["same"]:
                return {**ours.identify(ref), "other_tensor": theirs.identify(pairs[ref])["tensor"], **found}
        del first, second
    return None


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
