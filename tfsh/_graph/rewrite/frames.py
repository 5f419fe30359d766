"""Adding nodes to a loop's frame: a counter of its iterations, values from outside, and a way to wait for them.

A node in a frame runs only if something after the loop needs it. So each frame gets a counter, which does not go on to
the next iteration until the added nodes have run, and whose last value leaves the loop.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfsh._errors import InputError
from tfsh._graph import flow
from tfsh._graph.attrs import attr
from tfsh._graph.builder import Builder
from tfsh._graph.dtypes import INT64, DType
from tfsh._graph.graph import Ref

Loops = tuple[str, ...]  # the names of nested frames, outermost first; () is outside all loops
_MIXER = 0x5851F42D4C957F2D  # a multiplier whose small multiples lie far apart


class Frames:
    """`nesting` describes the nodes under `builder`. Call `close` when everything has been added."""

    def __init__(self, builder: Builder, nesting: Mapping[str, flow.Nesting]) -> None:
        self.builder = builder
        self._conditions: dict[Loops, str] = {}
        self._widths: dict[Loops, int] = {}
        for name, place in nesting.items():
            node = builder.nodes[name]
            if node.op == "LoopCond":
                self._conditions[place.loops] = name
            elif node.op in flow.ENTERS:
                self._widths[place.loops] = attr(node, "parallel_iterations").i or 10
        self._counters: dict[Loops, str] = {}
        self._entered: dict[tuple[Ref, Loops], Ref] = {}
        self._constants: dict[int, Ref] = {}
        self._waits: dict[Loops, list[Ref]] = {(): []}

    def enter(self, ref: Ref, dtype: DType, loops: Loops, depth: int = 0) -> Ref:
        """A tensor that lies in the first `depth` of `loops`, as seen in the innermost."""
        if len(loops) == depth:
            return ref
        if (ref, loops) not in self._entered:
            outer = self.enter(ref, dtype, loops[:-1], depth)
            self._entered[ref, loops] = self._enter(outer, dtype, loops, constant=True)
        return self._entered[ref, loops]

    def _enter(self, ref: Ref, dtype: DType, loops: Loops, *, constant: bool) -> Ref:
        attrs = {"frame_name": loops[-1], "is_constant": constant, "parallel_iterations": self._widths[loops]}
        return self.builder.node("Enter", ref, attrs=attrs, T=dtype)

    def number(self, value: int, loops: Loops) -> Ref:
        """An int64 constant in a frame."""
        if value not in self._constants:
            self._constants[value] = self.builder.constant(value, INT64)
        return self.enter(self._constants[value], INT64, loops)

    def counter(self, loops: Loops) -> Ref:
        """The iteration of the innermost loop. Its condition also sees it, once more than its body does."""
        if loops not in self._counters:
            if loops not in self._conditions:
                raise InputError(f"the loop {flow.loop_name(loops[-1])} has no LoopCond, so it has no iterations")
            b = self.builder
            zero = b.constant(0, INT64, after=[self.counter(loops[:-1])] if loops[:-1] else [])
            name = b.name("counter")
            first = self._enter(zero, INT64, loops, constant=False)
            b.node("Merge", first, f"{name}_next", name=name.removeprefix(b.scope), T=INT64, N=2)
            self._counters[loops], self._waits[loops] = name, []
            self.wait(self.count(loops), loops[:-1])
        return Ref(self._counters[loops])

    def iteration(self, loops: Loops) -> list[Ref]:
        """The counter of each of `loops`, as seen in the innermost."""
        return [self.enter(self.counter(loops[:end]), INT64, loops, end) for end in range(1, len(loops) + 1)]

    def mixed(self, numbers: Sequence[Ref], loops: Loops) -> Ref:
        """One int64 that stands for several, such as the counters of nested loops."""
        b, result = self.builder, numbers[0] if numbers else self.number(0, loops)
        for number in numbers[1:]:
            result = b.node("AddV2", b.node("Mul", result, self.number(_MIXER, loops), T=INT64), number, T=INT64)
        return result

    def count(self, loops: Loops) -> Ref:
        """How often the innermost loop ran its body. This tensor lies outside that loop."""
        return Ref(f"{self.counter(loops).node}_count")

    def is_at(self, loops: Loops, selector: Sequence[int | None]) -> Ref | None:
        """Whether the iteration has those numbers of `selector` that count from the start. None if it has none."""
        b, found = self.builder, None
        for counter, part in zip(self.iteration(loops), selector, strict=True):
            if part is not None and part >= 0:
                equal = b.node("Equal", counter, self.number(part, loops), T=INT64)
                found = equal if found is None else b.node("LogicalAnd", found, equal)
        return found

    def wait(self, node: Ref, loops: Loops) -> None:
        """Have a node run in every iteration that reaches it, before whatever uses the next iteration's counter."""
        if loops:
            self.counter(loops)
        self._waits[loops].append(node)

    def close(self) -> Ref:
        """Finish the counters. Returns a node outside the loops that runs after all that is waited for."""
        b = self.builder
        for loops, name in self._counters.items():
            stem = name.removeprefix(b.scope)
            # Unlike other nodes, a ControlTrigger also runs when its inputs are on a branch that was not taken.
            settled = [b.node("ControlTrigger", after=self._waits[loops])] if self._waits[loops] else []
            switch = b.node("Switch", name, self._conditions[loops], T=INT64)
            following = b.node("AddV2", Ref(switch.node, 1), self.number(1, loops), after=settled, T=INT64)
            b.node("NextIteration", following, name=f"{stem}_next", T=INT64)
            b.node("Exit", b.identity(switch, INT64, after=settled), name=f"{stem}_count", T=INT64)
        return b.node("ControlTrigger", after=self._waits[()])
