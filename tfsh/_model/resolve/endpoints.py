"""Resolve the names of fetches, feeds and targets to tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tfsh._errors import InputError
from tfsh._graph.dtypes import FLOAT32, DType
from tfsh._graph.graph import CONTROL, TensorRef
from tfsh._graph.iterations import Selector, pad_selector
from tfsh._model.names import NameResolver

if TYPE_CHECKING:
    from tfsh._graph.rewrite.flat import FlatGraph


class RunEndpoints(NamedTuple):
    """The fetches, feeds and targets of a run, keyed by the names that the user gave."""

    names: NameResolver  # has inlined enough to find every tensor below
    fetches: dict[str, TensorRef]
    feeds: dict[str, TensorRef]
    targets: dict[str, TensorRef]

    @property
    def roots(self) -> list[TensorRef]:
        """The fetches and the targets."""
        return [*self.fetches.values(), *self.targets.values()]

    @property
    def refs(self) -> list[TensorRef]:
        """The fetches, the targets and the feeds."""
        return [*self.roots, *self.feeds.values()]

    def in_flat_graph(self, flat: FlatGraph) -> RunEndpoints:
        """Return the same endpoints in a flattened graph, where the outputs of a call have nodes of their own."""
        fetches = {name: flat.inlined_ref(ref) for name, ref in self.fetches.items()}
        feeds = {name: flat.inlined_ref(ref) for name, ref in self.feeds.items()}
        return self._replace(fetches=fetches, feeds=feeds)

    def inline_all(self, dtypes: Mapping[str, DType | None], *, loops: bool = False) -> tuple[FlatGraph, RunEndpoints]:
        """Inline every call and branch that the roots need, and with `loops` every While.

        Return that graph and the endpoints in it. Each feed named in `dtypes` becomes a placeholder, so that
        TensorFlow's optimiser cannot bypass the fed value.
        """
        from tfsh._graph.rewrite.feeding import FeedTarget, with_feeds

        names = self.names.inline_needed_by(self.roots, loops=loops)
        endpoints = self._replace(names=names).in_flat_graph(names.flat)
        feeds = {
            name: FeedTarget(endpoints.feeds[name], dtype or FLOAT32, self.selector(name))
            for name, dtype in dtypes.items()
        }
        fed = with_feeds(names.flat, feeds)
        return fed.flat, endpoints.in_flat_graph(fed.flat)._replace(feeds={**endpoints.feeds, **fed.placeholders})

    def selector(self, name: str) -> Selector | None:
        """Return the iterations that the feed `name` selects, with a part for each loop around it."""
        typed = self.names.split(name)[1]
        return typed and pad_selector(typed, len(self.names.loops_around(self.feeds[name].node)))


def resolve(
    names: NameResolver,
    fetches: Sequence[str] = (),
    feeds: Sequence[str] = (),
    targets: Sequence[str] = (),
    *,
    loops: bool = False,
) -> RunEndpoints:
    """Resolve names to tensors, and expand globs. Each node is a top-level name or a call path.

    A name may be inside a While, or select iterations with @, only if `loops` is set. Globs give all their matches
    here, which suits drawing and listing. For a run, use `resolve_run`.
    """
    words = [*fetches, *feeds, *targets]
    for word in () if loops else words:
        if names.split(word)[1] is not None:
            hint = "`run` fetches and feeds them"
            raise InputError(
                f"this command cannot take the iterations of a loop, as in {word}", hint, code="UNIMPLEMENTED"
            )
    names = names.inline_for(words, loops=loops)
    for name in targets:
        if names.split(name)[1] is not None:
            raise InputError(f"a target runs in every iteration, so it cannot be written as {name}", "leave out the @")
    fetched = {name: names.tensor(name) for word in fetches for name in names.expand(word)}
    fed = {name: names.tensor(name, "feed") for name in feeds}
    targeted = {name: TensorRef(names.tensor(name.removeprefix("^")).node, CONTROL) for name in targets}
    first: dict[tuple[TensorRef, Selector | None], str] = {}
    for name, ref in fed.items():
        other = first.setdefault((ref, names.split(name)[1]), name)
        if other != name:
            raise InputError(f"{other} and {name} are the same tensor, and both are fed")
    return RunEndpoints(names, fetched, fed, targeted)
