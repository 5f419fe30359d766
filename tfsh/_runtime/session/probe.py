"""Run a replica of a plan: once to measure every tensor, then again for any that are wanted whole."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from tfsh._cancel import Cancel
from tfsh._errors import Error, listed
from tfsh._graph import dtypes
from tfsh._graph.graph import Ref
from tfsh._graph.rewrite.replica import Gauge, Replica, owner
from tfsh._runtime.session.plan import Plan
from tfsh._runtime.session.step import Step, may_block
from tfsh._runtime.session.traffic import traffic
from tfsh._values.tensor import Array, Tensor


class Trial:
    """`names` reach every tensor of `replica`. `feeds` and `fetches` are the plan's, as tensors of the replica."""

    def __init__(self, plan: Plan, gauge: Gauge) -> None:
        self._plan, self._session = plan, plan.session
        wiring, model = plan.wiring, plan.session.model
        wanted = wiring.ends._replace(fetches={name: wiring.ends.fetches[name] for name in plan.fetches})
        flat, ends = wanted.opened({name: spec.dtype for name, spec in plan.feed_specs.items()})
        self.names, self.feeds, self.fetches = ends.names, ends.feeds, ends.fetches
        roots = [*self.fetches.values(), *wiring.targets]
        self.replica = Replica(
            lambda name: model.whole.graph.nodes[name], flat, roots, self._session.scope(), self.names.lookup, gauge
        )
        self._session.extend(self.replica.nodes, producer=model.graph_def.versions.producer)
        self._lock = threading.Lock()  # the private variables serve one command at a time
        self._given: dict[Ref, Tensor] = {}
        self._unset: set[str] = set()
        self._cancel = Cancel()

    @contextmanager
    def using(self, feeds: Mapping[str, Tensor], seed: int | None, cancel: Cancel) -> Iterator[None]:
        """`measure`, and then `fetch`, are called inside this."""
        replica = self.replica
        with cancel.holding(self._lock), traffic(self._session).using(self._plan.queue_uses):
            self._cancel = cancel
            self._session.used |= bool(replica.acting)
            given = {replica.locate(ref): feeds[name] for name, ref in self.feeds.items() if ref in replica.types}
            self._given = {**given, replica.seed: Tensor(dtypes.INT64, np.array([seed or 0, 0], np.int64))}
            flags = self._run([shadow.is_set for shadow in replica.shadows.values()])
            self._unset = {name for name, flag in zip(replica.shadows, flags, strict=True) if not flag.array}
            try:
                yield
            finally:
                self._given, self._cancel = {}, Cancel()
                with suppress(Error):
                    self._run([], [shadow.drop for shadow in replica.shadows.values() if shadow.drop])

    def _run(self, fetches: Sequence[Ref], targets: Sequence[str] = ()) -> list[Tensor]:
        if not (fetches or targets):
            return []
        session, feeds = self._session, tuple(self._given)
        step = session.once(
            (self, feeds, *fetches, *targets), lambda: Step(session, feeds, fetches, targets, may_block(self._plan.ops))
        )
        return step.run(list(self._given.values()), self._cancel)

    def _afresh(self, fetches: Sequence[Ref]) -> list[Tensor]:
        self._run([], [shadow.fill for name, shadow in self.replica.shadows.items() if name not in self._unset])
        return self._run(fetches)

    def measure(self) -> dict[Ref, Array]:
        """The gauge of each tensor that the run computes. Later fetches see the same run."""
        replica = self.replica
        unset = {ref for name in self._unset for ref in replica.outputs[name]}
        gauges = {ref: gauge for ref, gauge in replica.gauges.items() if ref not in unset}
        # Output 1 of a tensor's stand-in says that its branch was not taken.
        flags = {ref: Ref(safe.node, 1) for ref, safe in replica.unsteady.items() if safe != replica.locate(ref)}
        wanted = [*gauges.values(), *replica.unsteady.values(), *flags.values()]
        results = dict(zip(wanted, self._afresh(wanted), strict=True))
        for ref, safe in replica.unsteady.items():
            if ref not in flags or not results[flags[ref]].array:
                self._given[replica.locate(ref)] = results[safe]
        return {ref: results[gauge].array for ref, gauge in gauges.items() if results[gauge].array.size}

    def fetch(self, refs: Sequence[Ref]) -> dict[Ref, Tensor]:
        """None of `refs` may be in a loop, or in a branch that is not taken."""
        located = {ref: self.replica.locate(ref) for ref in refs}
        wanted = [ref for ref in located.values() if ref not in self._given]
        results = {**self._given, **dict(zip(wanted, self._afresh(wanted) if wanted else [], strict=True))}
        return {ref: results[each] for ref, each in located.items()}

    def identify(self, ref: Ref) -> dict[str, str]:
        """`tensor` is the full path, and `name` what is enough to type. A written value also has its `variable`."""
        flat, names = self.replica.flat, self.names
        while flat.is_helper(ref.node) and flat.nodes[ref.node].op == "Identity":
            ref = flat.inputs(ref.node)[0]
        name = next((name for name, each in self.feeds.items() if each == ref), None)
        if name is not None:
            shown = self._plan.wiring.names.tensor(name, "feed")
        else:
            shown = flat.unref(ref) if owner(ref) == ref.node else Ref(owner(ref))
        op = (flat.calls.get(shown.node) or flat.nodes[shown.node]).op
        found = {"tensor": str(shown), "name": name or names.label(shown, "fetch"), "op": op}
        variable = self.replica.variable_of.get(ref)
        return found if variable is None else {**found, "variable": names.short(variable)}

    def notes(self) -> list[str]:
        """How the replica departs from the model's own run."""
        replica, short = self.replica, self.names.short
        notes = {
            "random ops drew from --seed, so another seed may give another answer": replica.draws,
            f"left out for their side effects: {listed(map(short, replica.skipped), 4)}": replica.skipped,
            f"ran, with effects that cannot be undone: {listed(map(short, replica.acting), 4)}": replica.acting,
        }
        return [text for text, applies in notes.items() if applies]


def trial(plan: Plan, gauge: Gauge) -> Trial:
    return plan.session.once((plan, gauge), lambda: Trial(plan, gauge))
