"""From the names that a user typed to a checked run. Nothing reaches the library that it would crash on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from tfsh._errors import InputError, counted, listed
from tfsh._model import functions as fn
from tfsh._model.dtypes import Spec
from tfsh._model.graph import CONTROL, PLACEHOLDERS, Graph, Ref
from tfsh._model.names import Names
from tfsh._model.samples import sample_feeds
from tfsh._runtime.cancel import Cancel
from tfsh._runtime.session import Session
from tfsh._runtime.step import Step, may_block
from tfsh._runtime.traffic import queue_uses, traffic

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
        self.names = names
        words = fetches if fetches or targets else default_fetches(names, feeds)
        fetched = {name: names.tensor(name) for word in words for name in names.expand(word)}
        fed = {name: names.tensor(name, "feed") for name in feeds}
        aims = [Ref(names.tensor(name).node, CONTROL) for name in targets]
        everything = [*fetched.values(), *fed.values(), *aims]
        self.flattened = any(map(names.is_inner, everything))
        self.graph: Graph = names.graph_for(everything)
        self.globbed = set(fetched).difference(words)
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
    ref, port = names.tensor(name, "feed"), names.keyed(name, "feed")
    (known,) = session.specs([locator(session, names, names.is_inner(ref))(ref)])
    return _merge(known, port.spec if port else Spec())


class Plan:
    """A wiring bound to a session: `feeds`, `fetches` and `targets` name its nodes."""

    def __init__(self, session: Session, wiring: Wiring) -> None:
        wiring.refuse_missing()
        self.session, self.wiring = session, wiring
        locate = locator(session, wiring.names, wiring.flattened)
        self.feeds = {name: locate(ref) for name, ref in wiring.feeds.items()}
        self.fetches = {name: locate(ref) for name, ref in wiring.fetches.items()}
        self.targets = [locate(ref).node for ref in wiring.targets]
        if wiring.globbed:  # a glob also matches nodes that give nothing
            outputs = dict(zip(self.fetches, session.outputs([ref.node for ref in self.fetches.values()]), strict=True))
            useful = {
                name: ref
                for name, ref in self.fetches.items()
                if name not in wiring.globbed or ref.output < len(outputs[name])
            }
            self.fetches = useful or self.fetches
        session.specs([*self.feeds.values(), *self.fetches.values()])
        self.feed_specs = {name: feed_spec(session, wiring.names, name) for name in self.feeds}
        self.queue_uses = queue_uses(wiring.graph, wiring.needed)
        # TensorFlow refuses to fetch what is fed, and a tensor need only be fetched once.
        fed = list(self.feeds.values())
        self._wanted = [ref for ref in dict.fromkeys(self.fetches.values()) if ref not in fed]
        position = {ref: at for at, ref in enumerate([*fed, *self._wanted])}
        self._sources = [(name, position[ref]) for name, ref in self.fetches.items()]

    @cached_property
    def ops(self) -> set[str]:
        """The ops that may run, in functions too."""
        graph = self.wiring.graph
        return {node.op for node in fn.with_bodies((graph.nodes[name] for name in self.wiring.needed), graph.functions)}

    @cached_property
    def step(self) -> Step:
        return Step(self.session, list(self.feeds.values()), self._wanted, self.targets, may_block(self.ops))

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
        return metadata, {name: tensors[at] for name, at in self._sources}


def plan(
    session: Session, names: Names, fetches: Sequence[str], feeds: Sequence[str], targets: Sequence[str] = ()
) -> Plan:
    key = (names, tuple(fetches), tuple(feeds), tuple(targets))
    return session.once(key, lambda: Plan(session, Wiring(names, fetches, feeds, targets)))
