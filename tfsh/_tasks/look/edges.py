"""A node's neighbours, as a reader wants them.

Inside functions, the wiring of calls and the order of reads are left out: they would bury the data flow.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tfsh._graph.graph import CONTROL, Ref

if TYPE_CHECKING:
    from tfsh._graph.rewrite.flat import Flat

Skips = Callable[[str], bool]


def sources(flat: Flat, name: str, skips: Skips | None = None) -> list[Ref]:
    """The tensors that a node is computed from. Edges lead past the nodes that `skips`, by default the wiring."""
    return _past_wiring(flat, name, _inputs, skips or flat.is_wiring)


def consumers(flat: Flat, name: str, skips: Skips | None = None) -> list[Ref]:
    """The nodes that use any output of a node, each once."""
    return list(dict.fromkeys(_past_wiring(flat, name, _users, skips or flat.is_wiring)))


def _inputs(flat: Flat, name: str) -> list[Ref]:
    if flat.is_helper(name) and flat.nodes[name].op == "Switch":
        return flat.inputs(name)[:1]
    return [ref for ref in flat.inputs(name) if ref.output != CONTROL or name not in flat.inner]


def _users(flat: Flat, name: str) -> list[Ref]:
    found = []
    for user in dict.fromkeys(flat.consumers.get(name, ())):
        top_level = user not in flat.inner and user not in flat.calls
        if top_level or any(ref.node == name and ref.output != CONTROL for ref in flat.inputs(user)):
            found.append(Ref(user))
    return found


def _past_wiring(flat: Flat, name: str, adjacent: Callable[[Flat, str], list[Ref]], skips: Skips) -> list[Ref]:
    found, waiting, passed = [], adjacent(flat, name)[::-1], set()
    while waiting:
        ref = waiting.pop()
        if ref.node not in flat.nodes or not skips(ref.node):
            found.append(ref)
        elif ref.node in passed:
            continue
        elif further := adjacent(flat, ref.node):
            passed.add(ref.node)
            waiting += further[::-1]
        elif not flat.is_helper(ref.node) or flat.outputs.get(flat.unref(ref)) == ref:
            found.append(ref)
    return found
