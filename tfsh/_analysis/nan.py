"""Where values that are not finite start, from the counts that a replica takes of every tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from tfsh._graph import flow
from tfsh._graph.graph import PLACEHOLDERS, VARIABLES, Ref
from tfsh._graph.rewrite.replica import Replica, owner
from tfsh._values.tensor import Array

Kind = Literal["op", "loop", "feed", "weight", "constant"]

_DECIDES = frozenset({"ArgMax", "ArgMin", "TopKV2", "Cast"})  # a NaN ends in these, and spoils what they give
_SHAPES = frozenset({"Shape", "ShapeN", "Size", "Rank"})


class Counts(NamedTuple):
    size: int
    neg_inf: int
    pos_inf: int
    nan: int


class Origin(NamedTuple):
    """A tensor that is not finite, though what it is made of is."""

    ref: Ref
    kind: Kind
    counts: Counts
    loop: str | None  # the While node, or the frame of a TF1 loop
    reaches: bool  # whether it spoils an output or a variable
    deliberate: bool


class Search:
    def __init__(self, replica: Replica, gauges: Mapping[Ref, Array], outputs: Iterable[Ref]) -> None:
        self._replica = replica
        self._op = {name: replica.flat.nodes[name].op for name in replica.order}
        self.bad = {ref: Counts(*map(int, gauge[1:])) for ref, gauge in gauges.items() if gauge[2:].any()}
        self._causes = {name: self._trace(replica.inputs[name]) for name in map(owner, self.bad)}
        ends = self._trace([*outputs, *replica.written.values()])[0]
        for name, op in self._op.items() if self.bad else ():
            if op in _DECIDES and not any(ref in self.bad for ref in replica.outputs[name]):
                ends += [ref for ref in self._trace(replica.inputs[name])[0] if self.bad[ref].nan]
        self._reaching = set(ends)
        while ends:
            for ref in self._causes[owner(ends.pop())][0]:
                if ref not in self._reaching:
                    self._reaching.add(ref)
                    ends.append(ref)

    def _trace(self, refs: Iterable[Ref]) -> tuple[list[Ref], str | None]:
        """The bad tensors that `refs` are or hold, and a loop that lies between."""
        replica, found, loop = self._replica, [], None
        stack = list(dict.fromkeys(refs))
        seen = set(stack)
        while stack:
            ref = stack.pop()
            if ref in self.bad:
                found.append(ref)
            elif ref in replica.unseen:
                loop = loop or self._loop(ref.node)
                new = [each for each in replica.inputs[ref.node] if each not in seen]
                seen.update(new)
                stack += new
        return found, loop

    def _loop(self, name: str) -> str | None:
        frames = self._replica.nesting.get(name, flow.Nesting()).loops
        return frames[0] if frames else name if self._op[name] in flow.LOOPS else None

    def spoiled(self, ref: Ref) -> bool:
        return bool(self._trace([ref])[0])

    def origins(self) -> list[Origin]:
        """Likeliest culprit first: those that reach an output, then in dependency order, with masks last."""
        replica, found = self._replica, []
        varying: set[str] = set()
        for name in replica.order if self.bad else ():
            op = self._op[name]
            is_given = op in PLACEHOLDERS or op in VARIABLES
            if is_given or (op not in _SHAPES and any(owner(ref) in varying for ref in replica.inputs[name])):
                varying.add(name)
            for ref in (ref for ref in replica.outputs[name] if ref in self.bad):
                counts, (causes, loop) = self.bad[ref], self._causes[name]
                loop = self._loop(name) or loop
                # A loop often starts from an infinity, as a running maximum does. A NaN is still its own.
                if causes and not (loop and counts.nan and not any(self.bad[each].nan for each in causes)):
                    continue
                if name in varying:
                    deliberate = is_given and not (counts.nan or counts.pos_inf)
                else:  # a constant with some NaN among its values is a weight that has gone bad
                    deliberate = not counts.nan or (op == "Const" and counts.nan == counts.size)
                kind = _kind(op, loop, deliberate)
                found.append(Origin(ref, kind, counts, loop, ref in self._reaching, deliberate and not loop))
        return sorted(found, key=lambda origin: (not origin.reaches, origin.deliberate))

    def first_nan(self, origin: Origin) -> Ref | None:
        """Where the infinities of `origin` turn into NaN."""
        below = {origin.ref}
        for name in self._replica.order if not origin.counts.nan else ():
            if name in self._causes and not below.isdisjoint(self._causes[name][0]):
                outputs = [ref for ref in self._replica.outputs[name] if ref in self.bad]
                below.update(outputs)
                if not any(self.bad[ref].nan for ref in self._causes[name][0]):
                    for ref in (ref for ref in outputs if self.bad[ref].nan):
                        return ref
        return None


def _kind(op: str, loop: str | None, deliberate: bool) -> Kind:
    if loop:
        return "loop"
    if op == "Const":
        return "constant" if deliberate else "weight"
    return "feed" if op in PLACEHOLDERS else "weight" if op in VARIABLES else "op"
