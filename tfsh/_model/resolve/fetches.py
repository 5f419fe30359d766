"""Decide which of the user's fetches a run computes. A glob must not cause side effects."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tfsh._errors import InputError, counted, listed
from tfsh._graph.effects import dependents
from tfsh._graph.graph import TensorRef
from tfsh._model.names import NameResolver
from tfsh._model.resolve.defaults import harmless_defaults
from tfsh._model.resolve.endpoints import RunEndpoints, resolve
from tfsh._text import quoted

if TYPE_CHECKING:
    pass


def resolve_run(
    names: NameResolver,
    fetches: Sequence[str] = (),
    feeds: Sequence[str] = (),
    targets: Sequence[str] = (),
    *,
    loops: bool = False,
) -> tuple[RunEndpoints, list[str]]:
    """Resolve the names of a run, and return them with notes on the glob matches that were left out.

    A fetch that names an op with no outputs, such as a training op, becomes a target.

    A glob must not change state. A match is left out if it needs a side effect that the run would not have without its
    globs. So are matches in the loops and branches of a jit_compile function, unless the glob has no others.
    """
    endpoints = resolve(names, fetches, feeds, targets, loops=loops)
    names = endpoints.names
    if ops := [word for word in fetches if _is_op_without_outputs(endpoints, word)]:
        fetches = [word for word in fetches if word not in ops]
        endpoints = resolve(names, fetches, feeds, [*targets, *ops], loops=loops)
    globs = {word: names.expand(word) for word in fetches if names.is_pattern(word)}
    if not globs:
        return endpoints, []
    explicit = [name for word in fetches if word not in globs for name in names.expand(word)]
    explicit_roots = [*(endpoints.fetches[name] for name in explicit), *endpoints.targets.values()]
    with_effects = _with_added_effects(endpoints, explicit_roots or harmless_defaults(names, feeds))
    kept = set(explicit)
    for glob, matches in globs.items():
        kept.update(_matches_to_run(endpoints, glob, matches, with_effects))
    kept_fetches = {name: ref for name, ref in endpoints.fetches.items() if name in kept}
    return endpoints._replace(fetches=kept_fetches), _left_out_notes(endpoints, kept, with_effects)


def _is_op_without_outputs(endpoints: RunEndpoints, word: str) -> bool:
    """Return whether a fetch names a node that has no outputs, with neither an output index nor an iteration."""
    names = endpoints.names
    if word not in endpoints.fetches or names.signature_port(word) or ":" in word or "@" in word:
        return False
    return not names.has_outputs(endpoints.fetches[word].node)


def _matches_to_run(endpoints: RunEndpoints, glob: str, matches: list[str], with_effects: set[str]) -> list[str]:
    """Return the matches of one glob that are fetched. Raise InputError if they all have side effects."""
    harmless = [name for name in matches if name not in with_effects]
    if not harmless:
        raise InputError(
            f"every match of {glob!r} has side effects, and a glob never runs those: {listed(matches, 4)}",
            f"name one to run it: run {quoted(matches[0])}",
            code="FAILED_PRECONDITION",
        )
    return [name for name in harmless if not endpoints.names.is_hidden_by_xla(endpoints.fetches[name])] or harmless


def _left_out_notes(endpoints: RunEndpoints, kept: set[str], with_effects: set[str]) -> list[str]:
    """Return notes that list the glob matches which are not fetched, and say why."""
    notes = []
    if left_out := [name for name in endpoints.fetches if name in with_effects]:
        count = counted(len(left_out), "node")
        notes.append(f"left out {count} with side effects, which a glob never runs: {listed(left_out, 3)}")
    if left_out := [name for name in endpoints.fetches if name not in kept and name not in with_effects]:
        count = counted(len(left_out), "node")
        notes.append(
            f"left out {count} in the loops, branches and modules of jit_compile functions: {listed(left_out, 3)}"
        )
    return notes


def _with_added_effects(endpoints: RunEndpoints, plain_roots: Sequence[TensorRef]) -> set[str]:
    """Return the fetches that need a side effect which `plain_roots` do not need."""
    names = endpoints.names
    is_flat = any(map(names.is_inner, endpoints.refs))
    graph = names.graph_for(endpoints.refs)

    def located(ref: TensorRef) -> TensorRef:
        return names.flat.inlined_ref(ref) if is_flat else ref

    def with_calls(refs: Iterable[TensorRef]) -> list[TensorRef]:
        return [each for ref in refs for each in (located(ref), *names.control_dependencies(ref))]

    fed = {located(ref) for name, ref in endpoints.feeds.items() if names.split(name)[1] is None}
    plain = set(graph.needed(with_calls(plain_roots), fed))
    added = [name for name in graph.needed(with_calls(endpoints.fetches.values()), fed) if name not in plain]
    causes = dependents(graph, [name for name in added if names.may_have_effect(graph.nodes[name])], fed)
    found = set()
    for name, fetch in endpoints.fetches.items():
        if any(ref.node in causes and ref not in fed for ref in with_calls([fetch])):
            found.add(name)
    return found
