"""Stored values as they are, handles included, and where they live."""

from __future__ import annotations

from typing import TypedDict

from tfsh._errors import InputError, unknown
from tfsh._graph.dtypes import SpecDocument
from tfsh._library import native
from tfsh._runtime.client import Client
from tfsh._runtime.eager.handles import Held, state_of
from tfsh._values.tensor import Tensor


class _Placement(TypedDict):
    dtype: str | None
    shape: list[int | None] | None
    state: str | None  # why it cannot be read
    variable: SpecDocument | None  # the dtype and shape of what a variable holds
    device: str | None
    backing_device: str | None
    bytes: int | None


class ValueDocument(_Placement, total=False):
    value: Tensor


def bare_name(word: str) -> str:
    """'$x' and '${x}' are both 'x'."""
    return word.strip("${}")


def stored(client: Client, text: str) -> Tensor | None:
    """The very value that a bare $name stands for. The parser would refuse a handle."""
    return client.values.get(text[1:].strip("{}")) if text[:1] == "$" else None


def named_value(client: Client, word: str) -> Tensor:
    """A whole stored value that is ready for use."""
    tensor = stored(client, word)
    if tensor is None:
        if "[" in word:
            raise InputError(f"{word[:60]} is a part of a value", "name the whole of it")
        raise unknown("stored value", word[1:], client.values, "`let` lists them")
    if state := state_of(tensor):
        raise InputError(f"{word} is {state}", "`wait` first" if state == "queued" else "make it again")
    return tensor


def describe_value(tensor: Tensor) -> ValueDocument:
    """Where a value is and how large, with its content if that can be read."""
    device = backing = size = None
    state, spec = state_of(tensor), tensor.spec.document()
    readable = not state and tensor.dtype.kind != "opaque"
    if isinstance(tensor, Held) and tensor.home.alive and not state:
        device, backing, size = tensor.home.worker.call(native.eager.placement, tensor.number)
    if size is None and readable:
        size = sum(map(len, tensor.array.flat)) if tensor.dtype.kind == "string" else tensor.array.nbytes
    document = ValueDocument(
        dtype=spec["dtype"],
        shape=spec["shape"],
        state=state,
        variable=tensor.holds.document() if isinstance(tensor, Held) and tensor.holds else None,
        device=device,
        backing_device=backing,
        bytes=size,
    )
    if readable:
        document["value"] = tensor
    return document
