"""The arguments of an op or a function. Those that come from stored values stay tied to them on the tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfsh._errors import InputError, counted
from tfsh._graph import dtypes
from tfsh._graph.dtypes import Spec
from tfsh._runtime.binding import Given, Maker
from tfsh._runtime.client import Client
from tfsh._runtime.eager.handles import Parallel, state_of
from tfsh._runtime.eager.tape import Draft
from tfsh._values.cast import conform
from tfsh._values.tensor import Tensor


class Operand(NamedTuple):
    """One argument, by name or by position. The fields after `read` describe a value that was typed as text."""

    name: str | None
    read: Maker
    text: str = ""  # what messages call it
    typed: bool = False  # whether it has a dtype of its own, unlike a literal
    source: str | None = None  # the stored value that it is, or is a part of
    select: Callable[[Tensor], Tensor] | None = None  # takes the same part of another tensor
    combines: bool = False  # whether it is made of stored values in some other way
    parts: Sequence[Operand] | None = None  # one for each device


class Operands:
    """Reads the arguments for device number `part` of `count`."""

    def __init__(self, client: Client, draft: Draft, part: int = 0, count: int = 1) -> None:
        self._client, self._draft, self._part, self._count = client, draft, part, count

    def given(self, operand: Operand) -> Given:
        chosen = operand if operand.parts is None else operand.parts[self._choose(len(operand.parts), operand.text)]
        made: dict[Spec, Tensor] = {}  # the binder asks twice, and the tape tells values apart by identity

        def make(spec: Spec, label: str) -> Tensor:
            if spec not in made:
                made[spec] = self._make(chosen, spec, label)
            return made[spec]

        return Given(operand.name, make, chosen.typed)

    def _choose(self, parts: int, text: str) -> int:
        if parts != self._count:
            message = f"{text[:40]} has {counted(parts, 'part')}, for {counted(self._count, 'device')}"
            raise InputError(message, "give --device one device for each part")
        return self._part

    def _make(self, operand: Operand, spec: Spec, label: str) -> Tensor:
        source = None if operand.source is None else self._client.values.get(operand.source)
        if operand.source is not None and source is not None:
            self._draft.named(source, operand.source)
            if operand.select is None:
                return self._whole(source, operand.text, spec, label)
        if spec.dtype is not None and spec.dtype.kind == "opaque" and operand.source is None:
            raise InputError(f"{label} takes a {spec.dtype} handle", "make one with `op`, and keep it: let h=$_")
        value = operand.read(spec, label).detached()
        if self._draft.recording and operand.combines:
            hint = "combine values with ops such as Pack or Cast, or make a constant while the tape is stopped"
            raise InputError(f"the tape cannot follow {operand.text[:40]}", hint)
        if self._draft.recording and source is not None and operand.select is not None:
            # A part that was not tied to its whole would lose its gradient in silence.
            self._draft.derive(value, source, operand.select(positions_of(source)))
        return value

    def _whole(self, tensor: Tensor, text: str, spec: Spec, label: str) -> Tensor:
        if isinstance(tensor, Parallel):
            tensor = tensor.parts[self._choose(len(tensor.parts), text)]
        if state_of(tensor) == "lost":
            raise InputError(f"{text} was lost with the library", "make it again", code="FAILED_PRECONDITION")
        wanted = spec.dtype or tensor.dtype
        if "opaque" in (wanted.kind, tensor.dtype.kind) or state_of(tensor):
            if wanted != tensor.dtype:
                raise InputError(f"{label} takes {wanted}, but {text} is {tensor.dtype}")
            return tensor
        converted = conform(tensor, spec, label)
        self._draft.derive(converted, tensor)
        return converted


def positions_of(tensor: Tensor) -> Tensor:
    """A tensor of the same shape that holds the flat index of each element."""
    return Tensor(dtypes.INT64, np.arange(tensor.array.size, dtype=np.int64).reshape(tensor.shape))


def value_to_store(client: Client, operand: Operand) -> Tensor:
    """The value for `let`. If it is a part of a stored value, a running tape records that."""
    whole = client.values.get(operand.source) if operand.source and operand.select is None else None
    if whole is not None:
        return whole.detached()
    draft = Draft(client.workspace)
    value = Operands(client, draft).given(operand).make(Spec(), operand.name or "value")
    draft.keep([value])
    draft.commit()
    return value
