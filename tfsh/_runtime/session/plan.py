"""From the names that a user typed to a checked run. Nothing reaches the library that it would crash on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tfsh._cancel import Cancel
from tfsh._errors import StatusError, listed
from tfsh._graph import flow
from tfsh._graph import functions as fn
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import Ref
from tfsh._model.names import Names
from tfsh._model.wiring import Wiring, declared_feed, default_fetches, merge_specs
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step, may_block
from tfsh._runtime.session.traffic import queue_uses, traffic

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

__all__ = ["Plan", "Wiring", "declared_feed", "default_fetches", "feed_spec", "locator", "plan"]


def locator(session: Session, names: Names, flattened: bool) -> Callable[[Ref], Ref]:
    """What the tensors of the model, or of its flattened form, are called in the session."""
    return session.expose(names.flat) if flattened else lambda ref: ref


def feed_spec(session: Session, names: Names, name: str) -> Spec:
    """What a value for `name` must be."""
    names = names.reaching([name])
    ref, port = names.tensor(name, "feed"), names.keyed(name, "feed")
    (known,) = session.specs([locator(session, names, names.is_inner(ref))(ref)])
    return merge_specs(known, port.spec if port else Spec())


class Plan:
    """A wiring bound to a session: `feeds`, `fetches` and `targets` name its nodes."""

    def __init__(self, session: Session, wiring: Wiring) -> None:
        wiring.refuse_missing()
        self.session, self.wiring = session, wiring
        self.feed_specs = {name: feed_spec(session, wiring.names, name) for name in wiring.feeds}
        self.locate = locate = self._locator()
        self.feeds = {name: locate(ref) for name, ref in wiring.feeds.items()}
        self.fetches = {name: locate(ref) for name, ref in wiring.fetches.items()}
        self.targets = [locate(ref).node for ref in wiring.targets]
        if wiring.globbed:  # a glob also matches nodes that give nothing, or only a handle
            outputs = dict(zip(self.fetches, session.outputs([ref.node for ref in self.fetches.values()]), strict=True))
            useful = {
                name: ref
                for name, ref in self.fetches.items()
                if name not in wiring.globbed
                or any(spec.dtype and spec.dtype.kind != "opaque" for spec in outputs[name][ref.output :][:1])
            }
            self.fetches = useful or self.fetches
        session.specs([*self.feeds.values(), *self.fetches.values()])
        self.queue_uses = queue_uses(wiring.graph, wiring.needed)
        # TensorFlow refuses to fetch what is fed, and a tensor need only be fetched once.
        fed = list(self.feeds.values())
        self._wanted = [ref for ref in dict.fromkeys(self.fetches.values()) if ref not in fed]
        position = {ref: at for at, ref in enumerate([*fed, *self._wanted])}
        self._sources = [(name, position[ref]) for name, ref in self.fetches.items()]
        self._in_branches = {self.fetches[name] for name in self.fetches if wiring.fetches[name].node in wiring.nesting}

    def _locator(self) -> Callable[[Ref], Ref]:
        session, wiring = self.session, self.wiring
        copied = wiring.names.flat.changed if wiring.flattened else ()
        fed = {ref: self.feed_specs[name].dtype for name, ref in wiring.feeds.items() if ref.node in copied}
        if not fed:
            return locator(session, wiring.names, wiring.flattened)
        flat = wiring.names.flat
        return session.expose(session.once((flat, frozenset(fed)), lambda: flat.cut(fed)))

    @cached_property
    def ops(self) -> set[str]:
        """The ops that may run, in functions too."""
        graph = self.wiring.graph
        return {node.op for node in fn.with_bodies((graph.nodes[name] for name in self.wiring.needed), graph.functions)}

    @cached_property
    def step(self) -> Step:
        """It fetches what is wanted, then a flag for each of those that is in a branch."""
        wanted = {ref: ref for ref in self._wanted}
        doubtful = [ref for ref in wanted if ref in self._in_branches]
        if doubtful:
            scope, nodes = self.session.scope(), []
            for at, (ref, spec) in enumerate(zip(doubtful, self.session.specs(doubtful), strict=True)):
                nodes += flow.or_nothing(f"{scope}{at}", ref, spec.dtype)
                wanted[ref] = Ref(f"{scope}{at}")
            self.session.extend(nodes)
        flags = [Ref(wanted[ref].node, 1) for ref in doubtful]
        feeds = list(self.feeds.values())
        return Step(self.session, feeds, [*wanted.values(), *flags], self.targets, may_block(self.ops))

    def run(self, values: Mapping[str, Tensor], cancel: Cancel) -> dict[str, Tensor]:
        return self.run_with(None, values, cancel)[1]

    def run_with(
        self, options: bytes | None, values: Mapping[str, Tensor], cancel: Cancel
    ) -> tuple[bytes, dict[str, Tensor]]:
        """`values` conform to `feed_specs`. With RunOptions, the first result is the RunMetadata."""
        tensors = [values[name] for name in self.feeds]
        metadata = b""
        self.session.used = True
        if self.queue_uses:
            with traffic(self.session).using(self.queue_uses):
                metadata, results = self.step.run_with(options, tensors, cancel)
            tensors += results
        elif self._wanted or self.targets:
            metadata, results = self.step.run_with(options, tensors, cancel)
            tensors += results
        outputs = {name: tensors[at] for name, at in self._sources}
        if self._in_branches:
            outputs = self._taken(outputs, tensors[len(self.feeds) + len(self._wanted) :])
        return metadata, outputs

    def _taken(self, outputs: dict[str, Tensor], flags: Sequence[Tensor]) -> dict[str, Tensor]:
        """Without the matches of a glob that lie on branches not taken."""
        doubtful = (ref for ref in self._wanted if ref in self._in_branches)
        absent = {ref for ref, flag in zip(doubtful, flags, strict=True) if flag.array}
        lost = [name for name in outputs if self.fetches[name] in absent]
        if named := (lost if len(lost) == len(outputs) else [name for name in lost if name not in self.wiring.globbed]):
            raise StatusError(
                f"this run did not take the branch that holds {listed(named)}",
                "change the feeds that decide it, or fetch with a glob, which leaves such tensors out",
                code="INVALID_ARGUMENT",
            )
        return {name: tensor for name, tensor in outputs.items() if self.fetches[name] not in absent}


def plan(
    session: Session, names: Names, fetches: Sequence[str], feeds: Sequence[str], targets: Sequence[str] = ()
) -> Plan:
    key = (names, tuple(fetches), tuple(feeds), tuple(targets))
    return session.once(key, lambda: Plan(session, Wiring(names, fetches, feeds, targets)))
