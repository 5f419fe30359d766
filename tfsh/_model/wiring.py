"""The one resolver: from the names of fetches, feeds and targets to tensors of the model. It needs no session."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from tfsh._errors import InputError, counted, listed
from tfsh._graph import flow
from tfsh._graph.dtypes import DType, Spec
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, Graph, Ref
from tfsh._model.names import Names
from tfsh._model.samples import sample_feeds

if TYPE_CHECKING:
    from tfsh._graph.rewrite.flat import Flat


class Ends(NamedTuple):
    """Where a run starts and stops, under the names that the user gave."""

    names: Names  # these reach every tensor below
    fetches: dict[str, Ref]
    feeds: dict[str, Ref]
    targets: dict[str, Ref]

    @property
    def roots(self) -> list[Ref]:
        return [*self.fetches.values(), *self.targets.values()]

    @property
    def refs(self) -> list[Ref]:
        return [*self.roots, *self.feeds.values()]

    def within(self, flat: Flat) -> Ends:
        """The same tensors in a flattened graph, where the outputs of a call have nodes of their own."""
        fetches = {name: flat.ref(ref) for name, ref in self.fetches.items()}
        feeds = {name: flat.ref(ref) for name, ref in self.feeds.items()}
        return self._replace(fetches=fetches, feeds=feeds)

    def opened(self, dtypes: Mapping[str, DType | None], *, loops: bool = False) -> tuple[Flat, Ends]:
        """A graph with every call and branch inlined that the roots need, and with `loops` every While; and its ends.

        Each feed that `dtypes` names is a placeholder there, so that no optimiser can pass it by.
        """
        names = self.names.opening(self.roots, loops=loops)
        ends = self._replace(names=names).within(names.flat)
        flat = names.flat.cut({ends.feeds[name]: dtype for name, dtype in dtypes.items()})
        return flat, ends.within(flat)


def resolve(names: Names, fetches: Sequence[str] = (), feeds: Sequence[str] = (), targets: Sequence[str] = ()) -> Ends:
    """What the names mean, with globs expanded. Each node is a top-level name or a call path."""
    names = names.reaching([*fetches, *feeds, *targets])
    fetched = {name: names.tensor(name) for word in fetches for name in names.expand(word)}
    fed = {name: names.tensor(name, "feed") for name in feeds}
    aims = {name: Ref(names.tensor(name.removeprefix("^")).node, CONTROL) for name in targets}
    first: dict[Ref, str] = {}
    for name, ref in fed.items():
        if first.setdefault(ref, name) != name:
            raise InputError(f"{first[ref]} and {name} are the same tensor, and both are fed")
    return Ends(names, fetched, fed, aims)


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
    """A run, checked as far as that is possible without the library. With no fetch or target it gives the outputs.

    `ends` are in the model's terms. `fetches`, `feeds` and `targets` are the same tensors in `graph`.
    """

    def __init__(self, names: Names, fetches: Sequence[str], feeds: Sequence[str], targets: Sequence[str] = ()) -> None:
        if names.model.source.format == "checkpoint":
            raise InputError(
                "a checkpoint holds values but no graph", f"run GRAPH --checkpoint {names.model.source.path}"
            )
        words = fetches if fetches or targets else default_fetches(names.reaching(feeds), feeds)
        ends = resolve(names, words, feeds, targets)
        self.names = names = ends.names
        self.flattened = any(map(names.is_inner, ends.refs))
        self.graph: Graph = names.graph_for(ends.refs)
        self.globbed = set(ends.fetches).difference(words)
        self.nesting = self._nesting(ends.refs)
        named = {**ends.feeds, **ends.fetches, **ends.targets}
        looped = {name: each.loops[0] for name, ref in named.items() if (each := self._nested(ref)).loops}
        # A tensor in a TF1 loop has no one value. A glob passes over it; naming it is a mistake.
        fetched = {name: ref for name, ref in ends.fetches.items() if name not in looped or name not in self.globbed}
        for name, frame in looped.items():
            if name not in self.globbed or not fetched:
                raise self._in_loop(name, named[name], frame)
        self.ends = ends = ends._replace(fetches=fetched)
        # What a call does besides returning values happens whichever of its tensors is wanted.
        calls = [names.outermost(ref) for ref in ends.roots if names.is_inner(ref)]
        self.targets = list(dict.fromkeys([*ends.targets.values(), *calls]))
        located = ends.within(names.flat) if self.flattened else ends
        self.fetches, self.feeds = located.fetches, located.feeds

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
    return merge_specs(names.declared(names.tensor(name, "feed")), port.spec if port else Spec())


def merge_specs(known: Spec, promised: Spec) -> Spec:
    """The graph's view of a tensor, with what the signature adds. Old signatures say [] for any shape."""
    shape = known.shape
    if shape is None:
        shape = promised.shape or None
    elif promised.shape and len(promised.shape) == len(shape):
        shape = tuple(b if a is None else a for a, b in zip(shape, promised.shape, strict=True))
    return Spec(known.dtype or promised.dtype, shape)
