"""From the names that a user typed to a checked run. Nothing reaches the library that it would crash on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tfsh._cancel import Cancel
from tfsh._errors import InputError, StatusError, counted, listed
from tfsh._graph import flow
from tfsh._graph import functions as fn
from tfsh._graph.dtypes import Spec
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, Graph, Ref
from tfsh._model.names import Names
from tfsh._model.samples import sample_feeds
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step, may_block
from tfsh._runtime.session.traffic import queue_uses, traffic

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


def default_fetches(names: Names, feeds: Sequence[str] = ()) -> list[str]:
    """The signature's outputs; without one, the likely outputs that `feeds` suffice for."""
    model = names.model
    if names.signature is None and len(model.signatures) > 1:
        raise InputError(
            "the model has several signatures and no default", f"add --sig with one of: {listed(model.signatures)}"
        )
    if not names.outputs:
        if model.functions and not model.graph.nodes:
            raise InputError(
                "a function library has no graph to run", f"call a function: call {next(iter(model.functions))} ..."
            )
        raise InputError(
            "there is nothing to fetch: the model has no obvious outputs", "name a tensor; `ls` lists them"
        )
    if names.signature is not None:
        return list(names.outputs)
    graph = model.graph
    fed = {names.tensor(name, "feed") for name in feeds}
    # Feeding a tensor cuts the graph there, so what waits for an unfed placeholder is found by walking in order.
    blocked: set[str] = set()
    if len(names.outputs) > 1:
        for name in graph.needed([port.ref for port in names.outputs.values()], fed):
            if graph.ops[name] in PLACEHOLDERS or any(
                ref.node in blocked and ref not in fed for ref in graph.inputs(name)
            ):
                blocked.add(name)
    return [name for name in names.outputs if name not in blocked] or list(names.outputs)[:1]


class Wiring:
    """Feeds, fetches and targets by name, resolved in the model. It needs no session."""

    def __init__(self, names: Names, fetches: Sequence[str], feeds: Sequence[str], targets: Sequence[str] = ()) -> None:
        if names.model.source.format == "checkpoint":
            raise InputError(
                "a checkpoint holds values but no graph", f"run GRAPH --checkpoint {names.model.source.path}"
            )
        self.names = names = names.reaching([*fetches, *feeds, *targets])
        words = fetches if fetches or targets else default_fetches(names, feeds)
        fetched = {name: names.tensor(name) for word in words for name in names.expand(word)}
        fed = {name: names.tensor(name, "feed") for name in feeds}
        aims = [Ref(names.tensor(name).node, CONTROL) for name in targets]
        everything = [*fetched.values(), *fed.values(), *aims]
        self.flattened = any(map(names.is_inner, everything))
        self.graph: Graph = names.graph_for(everything)
        self.globbed = set(fetched).difference(words)
        named = {**fed, **fetched, **dict(zip(targets, aims, strict=True))}
        self.nesting = self._nesting(everything)
        looped = {name: each.loops[0] for name, ref in named.items() if (each := self._nested(ref)).loops}
        # A tensor in a TF1 loop has no one value. A glob passes over it; naming it is a mistake.
        fetched = {name: ref for name, ref in fetched.items() if name not in looped or name not in self.globbed}
        for name, frame in looped.items():
            if name not in self.globbed or not fetched:
                raise self._in_loop(name, named[name], frame)
        if self.flattened:
            flat = names.flat
            # What a call does besides returning values happens whichever of its tensors is wanted.
            calls = dict.fromkeys(
                flat.inner[ref.node].call for ref in [*fetched.values(), *aims] if ref.node in flat.inner
            )
            aims += [Ref(call, CONTROL) for call in calls]
            fetched = {name: flat.ref(ref) for name, ref in fetched.items()}
            fed = {name: flat.ref(ref) for name, ref in fed.items()}
        self.fetches, self.feeds, self.targets = fetched, fed, list(dict.fromkeys(aims))
        first: dict[Ref, str] = {}
        for name, ref in fed.items():
            if first.setdefault(ref, name) != name:
                raise InputError(f"{first[ref]} and {name} are the same tensor, and both are fed")

    def _nesting(self, refs: list[Ref]) -> dict[str, flow.Nesting]:
        graph = self.graph
        if {*flow.SWITCHES, *flow.ENTERS}.isdisjoint(graph.ops.values()):
            return {}
        roots = map(self.names.flat.ref, refs) if self.flattened else refs
        return flow.nesting({name: graph.nodes[name] for name in graph.needed(roots)})

    def _nested(self, ref: Ref) -> flow.Nesting:
        return self.nesting.get(ref.node, flow.Nesting())

    def _in_loop(self, name: str, ref: Ref, frame: str) -> InputError:
        below = self.graph.downstream([ref.node])
        exits = [self.names.short(each) for each in self.graph.named(flow.EXITS) if each in below]
        return InputError(
            f"{name} is inside the loop {flow.loop_name(frame)}, where it has a value in each iteration",
            f"use what leaves the loop: {listed(exits, 4)}" if exits else None,
            code="UNIMPLEMENTED",
        )

    @cached_property
    def needed(self) -> list[str]:
        """The nodes that will run, in dependency order."""
        return self.graph.needed([*self.fetches.values(), *self.targets], set(self.feeds.values()))

    @property
    def missing(self) -> list[str]:
        """The placeholders that are needed and not fed, by the names that users know."""
        labels = [self.names.label(Ref(name)) for name in self.needed if self.graph.nodes[name].op in PLACEHOLDERS]
        order = {key: at for at, key in enumerate(self.names.signature.inputs if self.names.signature else ())}
        return sorted(labels, key=lambda label: order.get(label, len(order)))

    def refuse_missing(self, advice: Callable[[list[str]], str] | None = None) -> None:
        if missing := self.missing:
            specs = [declared_feed(self.names, name) for name in missing]
            described = listed((f"{name} {spec}" for name, spec in zip(missing, specs, strict=True)), 50)
            samples = " ".join(sample_feeds(self.names, dict(zip(missing[:8], specs, strict=False))))
            raise InputError(
                f"{counted(len(missing), 'feed')} missing: {described}",
                advice(missing) if advice else f"add: {samples}",
            )


def declared_feed(names: Names, name: str) -> Spec:
    names = names.reaching([name])
    port = names.keyed(name, "feed")
    return _merge(names.declared(names.tensor(name, "feed")), port.spec if port else Spec())


def _merge(known: Spec, promised: Spec) -> Spec:
    """The graph's view of a tensor, with what the signature adds. Old signatures say [] for any shape."""
    shape = known.shape
    if shape is None:
        shape = promised.shape or None
    elif promised.shape and len(promised.shape) == len(shape):
        shape = tuple(b if a is None else a for a, b in zip(shape, promised.shape, strict=True))
    return Spec(known.dtype or promised.dtype, shape)


def locator(session: Session, names: Names, flattened: bool) -> Callable[[Ref], Ref]:
    """What the tensors of the model, or of its flattened form, are called in the session."""
    return session.expose(names.flat) if flattened else lambda ref: ref


def feed_spec(session: Session, names: Names, name: str) -> Spec:
    """What a value for `name` must be."""
    names = names.reaching([name])
    ref, port = names.tensor(name, "feed"), names.keyed(name, "feed")
    (known,) = session.specs([locator(session, names, names.is_inner(ref))(ref)])
    return _merge(known, port.spec if port else Spec())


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
