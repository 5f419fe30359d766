"""Where nodes stand in control flow that is made of Switch, Merge, Enter and Exit nodes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from tfsh._graph import protos
from tfsh._graph.attrs import attr, text_attr
from tfsh._graph.graph import CALLS, Ref, source

if TYPE_CHECKING:
    from tfsh._graph.builder import Builder
    from tfsh._graph.dtypes import DType

ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
SWITCHES = ("Switch", "RefSwitch", "_SwitchN")
MERGES = ("Merge", "RefMerge")
BACK_EDGES = ("NextIteration", "RefNextIteration")
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
WHILES = frozenset({"While", "StatelessWhile"})
LOOPS = WHILES | {"For"}
CROSSINGS = frozenset(ENTERS + BACK_EDGES)  # they carry a value into a loop, or into its next iteration
OPENERS = frozenset(ENTERS + SWITCHES)  # a graph without these has no loop or branch of this kind


class Nesting(NamedTuple):
    """Of a node's outputs. In a loop they have many values in one run; in a branch they may have none."""

    loops: tuple[str, ...] = ()  # frame names, outermost first
    branches: int = 0


def parts(node: protos.NodeDef) -> dict[str, protos.NameAttrList]:
    """The functions that a call, an If, a Case or a While holds, in branch order, each under a name for its part."""
    if node.op in CALLS:
        return {"f": attr(node, "f").func}
    if node.op in WHILES:
        return {label: attr(node, label).func for label in ("cond", "body")}
    if node.op in ("If", "StatelessIf"):
        return {label: attr(node, f"{label}_branch").func for label in ("then", "else")}
    return {f"branch{at}": function for at, function in enumerate(attr(node, "branches").list.func)}


def in_order(nodes: Mapping[str, protos.NodeDef], also_after: Mapping[str, list[str]] | None = None) -> list[str]:
    """Each node after its inputs, with loops cut at their back edges. Nodes on any other cycle are left out."""
    back = {name for name, node in nodes.items() if node.op in BACK_EDGES}
    users: dict[str, list[str]] = {}
    waiting = {}
    for name, node in nodes.items():
        inputs = [each for each in map(source, node.input[:]) if each in nodes and each not in back]
        if also_after:
            inputs += also_after.get(name, ())
        waiting[name] = len(inputs)
        for each in inputs:
            users.setdefault(each, []).append(name)
    order, passed = [], set()
    for first in nodes:  # as close to the given order as the edges allow
        passed.add(first)
        ready = [] if waiting[first] else [first]
        while ready:
            order.append(name := ready.pop())
            for user in users.get(name, ()):
                waiting[user] -= 1
                if not waiting[user] and user in passed:
                    ready.append(user)
    return order


def nesting(nodes: Mapping[str, protos.NodeDef]) -> dict[str, Nesting]:
    """The nodes that are inside a loop or a branch."""
    if not any(node.op in OPENERS for node in nodes.values()):
        return {}
    found: dict[str, Nesting] = {}
    for name in in_order(nodes):
        node = nodes[name]
        above = [found[each] for each in map(source, node.input[:]) if each in found]
        loops = max((each.loops for each in above), key=len, default=())
        branches = max((each.branches for each in above), default=0)
        if node.op in ENTERS:
            loops += (text_attr(node, "frame_name"),)
        elif node.op in EXITS:
            loops = loops[:-1]
        elif not loops:  # a loop has Switch and Merge nodes of its own
            branches = max(branches + (node.op in SWITCHES) - (node.op in MERGES), 0)
        if loops or branches:
            found[name] = Nesting(loops, branches)
    return found


def in_bodies(nodes: Mapping[str, protos.NodeDef], nested: Mapping[str, Nesting]) -> dict[str, frozenset[str]]:
    """For each node in a loop, the frames in whose body it lies. In its other frames it is part of the condition."""
    of_node: dict[str, frozenset[str]] = {}
    for name in in_order(nodes):
        if loops := nested.get(name, Nesting()).loops:
            node, frames = nodes[name], frozenset[str]()
            for text in node.input[:]:
                frames |= of_node.get(source(text), frames)
            if node.op in SWITCHES and nodes[source(node.input[1])].op == "LoopCond":
                frames |= {loops[-1]}
            of_node[name] = frames
    return of_node


def frame_name(loop: str) -> str:
    """The frame of a While that has been lowered. `loop_name` leads back."""
    return f"{loop}/while_context"


def loop_name(frame: str) -> str:
    """The scope of the tf.while_loop that made a frame."""
    return frame.removesuffix("/").removesuffix("/while_context")


def or_nothing(b: Builder, ref: Ref, dtype: DType) -> Ref:
    """A tensor in a branch, made safe to fetch. Output 1 of the node is 1 if the branch was not taken."""
    settled = b.node("ControlTrigger", after=[ref])  # it fires after a dead input too
    return b.node("Merge", ref, b.constant([], dtype, after=[settled]), T=dtype, N=2)
