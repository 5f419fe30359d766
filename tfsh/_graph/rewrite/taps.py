"""Keeping the values that a tensor takes in a loop, for as long as one run lasts.

A tap serialises its tensor into a hash table that belongs to the run, so values of any dtype and shape fit, and runs
cannot see each other's. The key is made of the iteration. To keep only the last k values, it is taken modulo k.
"""

from __future__ import annotations

from typing import NamedTuple

from tfsh._graph import dtypes
from tfsh._graph.attrs import shape_proto
from tfsh._graph.dtypes import INT32, INT64, RESOURCE, STRING, DType
from tfsh._graph.graph import Ref
from tfsh._graph.iterations import Selector
from tfsh._graph.rewrite.frames import Frames, Loops

MAX_BYTES = 512 << 20  # for all the taps of a run; on their way to the user the values take six times as much

_ENTRY_BYTES = 200  # what an entry costs besides its values
_PLAIN = {1: dtypes.UINT8, 2: dtypes.BY_NAME["uint16"], 4: INT32}


class Tap(NamedTuple):
    """What to fetch, in no particular order: a row of counters and a serialised TensorProto for each value."""

    iterations: Ref
    values: Ref


class Taps:
    """After `close`, the taps can be fetched, and `total` gives the bytes that they were offered."""

    def __init__(self, frames: Frames) -> None:
        self.frames = frames
        self._b = b = frames.builder
        self.done = b.name("done")
        self._total = b.private_variable(b.constant(0, INT64), INT64)
        self.total = b.read(self._total, INT64, after=[self.done])

    def close(self) -> None:
        b = self._b
        b.group([self.frames.close()], name=self.done.removeprefix(b.scope))

    def add(self, ref: Ref, dtype: DType, loops: Loops, selector: Selector) -> Tap:
        """Keep the values that `selector` may mean. Which is the last is known only afterwards."""
        frames, slots = self.frames, []
        for counter, part in zip(frames.iteration(loops), selector, strict=True):
            if part is None:
                slots.append(counter)
            elif part < -1:
                slots.append(self._math("FloorMod", counter, frames.number(-part, loops)))
        key = frames.mixed(slots, loops)
        chosen = frames.is_at(loops, selector)
        value = self._only(ref, dtype, chosen) if chosen else ref
        overwrites = any(part is not None and part < 0 for part in selector)
        return self._store(self._table(), value, dtype, loops, key, counted=bool(slots), overwrites=overwrites)

    def add_first(self, ref: Ref, dtype: DType, loops: Loops, key: Ref) -> Tap:
        """For each value of the int64 scalar `key`, keep what `ref` was when the key first had it."""
        table = self._table()
        is_new = self._b.node("Equal", self._held(table, key, loops), self.frames.number(0, loops), T=INT64)
        return self._store(table, self._only(ref, dtype, is_new), dtype, loops, key, counted=True, overwrites=False)

    def _math(self, op: str, first: Ref, second: Ref) -> Ref:
        return self._b.node(op, first, second, T=INT64)

    def _only(self, ref: Ref, dtype: DType, condition: Ref) -> Ref:
        return Ref(self._b.node("Switch", ref, condition, T=dtype).node, 1)

    def _table(self) -> Ref:
        return self._b.node("AnonymousMutableHashTable", key_dtype=INT64, value_dtype=STRING)

    def _length(self, text: Ref) -> Ref:
        return self._b.node("Cast", self._b.node("StringLength", text), SrcT=INT32, DstT=INT64)

    def _held(self, table: Ref, key: Ref, loops: Loops) -> Ref:
        """The bytes that the table holds under `key` after the earlier iterations."""
        b, frames = self._b, self.frames
        nothing = frames.enter(b.constant("", STRING), STRING, loops)
        inputs = frames.enter(table, RESOURCE, loops), key, nothing
        after = [frames.counter(loops)]
        return self._length(b.node("LookupTableFindV2", *inputs, after=after, Tin=INT64, Tout=STRING))

    def _store(
        self, table: Ref, value: Ref, dtype: DType, loops: Loops, key: Ref, *, counted: bool, overwrites: bool
    ) -> Tap:
        b, frames = self._b, self.frames
        if dtype.name != dtype.storage or dtype.enum > dtypes.BY_NAME["uint64"].enum:
            # Quantised and very small types have no kernel here, but their bytes can travel as plain integers.
            plain = _PLAIN.get(dtype.size, dtype)
            value, dtype = (value, dtype) if plain is dtype else (b.node("Bitcast", value, T=dtype, type=plain), plain)
        text = b.node("SerializeTensor", value, T=dtype)
        if counted:
            text = self._within_limit(text, self._held(table, key, loops) if overwrites else None, loops)

        counters = frames.iteration(loops) or [key]
        width = shape_proto((len(counters),))
        places = b.node("AnonymousMutableHashTableOfTensors", key_dtype=INT64, value_dtype=INT64, value_shape=width)
        place = b.node("Pack", *counters, T=INT64, N=len(counters))
        stored = b.node(
            "LookupTableInsertV2",
            frames.enter(table, RESOURCE, loops),
            key,
            text,
            after=[place],
            Tin=INT64,
            Tout=STRING,
        )
        inputs = frames.enter(places, RESOURCE, loops), key, place
        frames.wait(b.node("LookupTableInsertV2", *inputs, after=[stored], Tin=INT64, Tout=INT64), loops)

        keys = b.node(
            "LookupTableExportV2", self._unless_too_much(table), after=[self.done], Tkeys=INT64, Tvalues=STRING
        )
        absent = b.constant([0] * len(counters), INT64)
        return Tap(b.node("LookupTableFindV2", places, keys, absent, Tin=INT64, Tout=INT64), Ref(keys.node, 1))

    def _unless_too_much(self, table: Ref) -> Ref:
        """Past the limit, an empty table. What was kept until then is of no use, and would be copied several times."""
        b = self._b
        is_over = self._math("Greater", self.total, b.constant(MAX_BYTES, INT64))
        kept = b.node("Switch", table, is_over, T=RESOURCE)
        return b.node("Merge", kept, self._only(self._table(), RESOURCE, is_over), T=RESOURCE, N=2)

    def _within_limit(self, text: Ref, replaced: Ref | None, loops: Loops) -> Ref:
        """Past the limit nothing more is kept, but the run goes on, so that its side effects are complete."""
        b, frames = self._b, self.frames
        size = self._length(text)
        if replaced is None:
            size = self._math("AddV2", size, frames.number(_ENTRY_BYTES, loops))
        else:
            size = self._math("Maximum", self._math("Sub", size, replaced), frames.number(0, loops))
        total = frames.enter(self._total, RESOURCE, loops)
        so_far = b.read(total, INT64, after=[b.node("AssignAddVariableOp", total, size, dtype=INT64)])
        return self._only(text, STRING, self._math("LessEqual", so_far, frames.number(MAX_BYTES, loops)))
