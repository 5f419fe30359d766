"""Choose what a run fetches if the user names nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfsh._errors import InputError, listed
from tfsh._graph.effects import dependents, nodes_with_known_effect
from tfsh._graph.graph import MUST_BE_FED, TensorRef
from tfsh._model.names import NameResolver
from tfsh._text import quoted

if TYPE_CHECKING:
    pass


def default_fetches(names: NameResolver, feeds: Sequence[str] = ()) -> list[str]:
    """Return what a run fetches if the user names nothing.

    That is the signature's outputs. Without a signature, it is the likely outputs that can be computed from `feeds`
    and have no side effects. If the likeliest has side effects, the others are no substitute for it, so all are
    returned: see `ResolvedRun.refuse_guessed_effects`.
    """
    if names.signature and names.signature.call and not names.outputs:
        return [names.signature.call]
    _require_outputs(names)
    if names.signature is not None:
        return list(names.outputs)
    fed = _fed_outside_loops(names, feeds)
    blocked = _needing_more_feeds(names, fed) if len(names.outputs) > 1 else set()
    likely = [name for name in names.outputs if name not in blocked] or list(names.outputs)[:1]
    with_effects = guesses_with_effects(names, feeds)
    if likely[0] in with_effects:
        return likely
    return [name for name in likely if name not in with_effects]


def harmless_defaults(names: NameResolver, feeds: Sequence[str]) -> list[TensorRef]:
    """Return the tensors that a run with no fetches computes, without any guessed outputs that have side effects."""
    if names.signature is not None:
        return names.signature.roots
    if len(names.model.signatures) > 1 or not names.outputs:
        return []
    with_effects = guesses_with_effects(names, feeds)
    return [names.outputs[name].ref for name in default_fetches(names, feeds) if name not in with_effects]


def guesses_with_effects(names: NameResolver, feeds: Sequence[str]) -> dict[str, str]:
    """Map each guessed output that has a side effect to the node that has it. With a signature, nothing is guessed."""
    if names.signature is not None:
        return {}
    graph = names.model.graph
    fed = _fed_outside_loops(names, feeds)
    with_effects = set(nodes_with_known_effect(graph))
    if not with_effects:
        return {}
    needed = graph.needed([port.ref for port in names.outputs.values()], fed)
    causes = dependents(graph, [name for name in needed if name in with_effects], fed)
    return {name: causes[name] for name in names.outputs if name in causes}


def _fed_outside_loops(names: NameResolver, feeds: Sequence[str]) -> set[TensorRef]:
    """Return the fed tensors, without those that are fed at an iteration of a loop."""
    return {names.tensor(name, "feed") for name in feeds if names.split(name)[1] is None}


def _require_outputs(names: NameResolver) -> None:
    """Raise InputError if the model has no outputs to fetch by default."""
    model = names.model
    if names.signature is None and len(model.signatures) > 1:
        hint = f"add --sig with one of: {listed(map(quoted, model.signatures))}"
        raise InputError("the model has several signatures and no default", hint)
    if names.outputs:
        return
    if model.functions and not model.graph.nodes:
        hint = f"add --sig with one of its functions: {listed(map(quoted, model.functions))}"
        raise InputError("a function library has no graph to run", hint)
    raise InputError("there is nothing to fetch: the model has no obvious outputs", "name a tensor; `ls` lists them")


def _needing_more_feeds(names: NameResolver, fed: set[TensorRef]) -> set[str]:
    """Return the outputs and their ancestors that depend on a placeholder which is not fed."""
    graph = names.model.graph
    blocked: set[str] = set()
    # Feeding a tensor cuts the graph there, so `Graph.downstream` would find too much.
    for name in graph.needed([port.ref for port in names.outputs.values()], fed):
        has_blocked_input = any(ref.node in blocked and ref not in fed for ref in graph.inputs(name))
        if has_blocked_input or graph.ops[name] in MUST_BE_FED:
            blocked.add(name)
    return blocked
