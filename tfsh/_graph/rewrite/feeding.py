"""Feeding a tensor that is not a placeholder, by putting a placeholder in its place.

Feeding the tensor itself is unsafe: TensorFlow's optimiser rewrites a + (-b) as a - b, even if -b is fed. And a tensor
in a loop cannot be fed at all.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfsh._graph import dtypes, flow
from tfsh._graph.builder import Builder
from tfsh._graph.dtypes import DType
from tfsh._graph.graph import Ref, parse_ref
from tfsh._graph.iterations import Selector
from tfsh._graph.rewrite.flat import HELPER, Flat, Place, rewired
from tfsh._graph.rewrite.frames import Frames, Loops


class Feed(NamedTuple):
    ref: Ref
    dtype: DType
    selector: Selector | None = None  # in a loop, the iterations at which the tensor is overwritten


class Fed(NamedTuple):
    flat: Flat  # its `ref` leads from a fed tensor to what takes its place
    placeholders: dict[str, Ref]
    overwritten: dict[str, Ref]  # for a feed in a loop, a scalar that has a value in the iterations that took it
    edited: list[str]  # the nodes that are new, or have new inputs


def with_feeds(flat: Flat, feeds: Mapping[str, Feed]) -> Fed:
    """A copy of `flat` in which each of `feeds` comes from a placeholder."""
    if not feeds:
        return Fed(flat, {}, {}, [])
    b = Builder(f"feeds{HELPER}", flat.nodes)
    nesting = flow.nesting(flat.nodes) if any(feed.selector for feed in feeds.values()) else {}
    frames = Frames(b, nesting)
    placeholders: dict[str, Ref] = {}
    overwritten: dict[str, Ref] = {}
    replaced: dict[Ref, Ref] = {}
    copy = flat.copy()
    for name, (ref, dtype, selector) in feeds.items():
        own = Builder(f"{ref.node}{HELPER}fed{ref.output}")
        placeholders[name] = value = own.placeholder(dtype, name=f"_{len(placeholders)}" if selector else "")
        if selector:
            loops = nesting[ref.node].loops
            replaced[ref], overwritten[name] = _overwrite(frames, replaced.get(ref, ref), value, dtype, loops, selector)
            copy.outputs[ref] = replaced[ref]
        else:
            replaced[ref] = own.identity(value, dtype, name="_in", after=flat.gates(ref.node))
            copy.outputs[ref] = value
        for node in own.new:
            b.add(node)
            copy.inner[node.name] = flat.inner.get(ref.node, Place(ref.node, ""))
    if overwritten:
        frames.close()
    for node in b.new:
        copy.inner.setdefault(node.name, Place("", ""))
    for user in {user for ref in replaced for user in flat.consumers.get(ref.node, ())}:
        b.add(rewired(b.nodes[user], (replaced.get(ref, ref) for ref in map(parse_ref, b.nodes[user].input[:]))))
    copy.nodes = b.nodes
    return Fed(copy, placeholders, overwritten, [node.name for node in b.new])


def _overwrite(frames: Frames, ref: Ref, value: Ref, dtype: DType, loops: Loops, selector: Selector) -> tuple[Ref, Ref]:
    """What `ref` becomes, and a scalar that has a value when that is `value`."""
    b = frames.builder
    chosen = frames.is_at(loops, selector)
    # The computed tensor passes the Switch, so that the value arrives only if its branch is taken.
    switch = b.node("Switch", ref, chosen, T=dtype) if chosen else None
    computed = b.identity(Ref(switch.node, 1) if switch else ref, dtype)
    given = b.identity(frames.enter(value, dtype, loops), dtype, after=[computed])
    result = b.node("Merge", switch, given, T=dtype, N=2) if switch else given
    return result, b.constant(True, dtypes.BOOL, after=[computed])
