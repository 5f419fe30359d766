"""Stored values that live in the library."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Reply
from tfsh._commands.kit.results import display_of
from tfsh._commands.kit.words import Values
from tfsh._errors import InputError, unknown
from tfsh._library import native
from tfsh._runtime.eager.handles import Held, parts_of, state_of
from tfsh._values.tensor import Tensor
from tfsh._views.tensor.summary import tensors_view
from tfsh._views.terminal.screen import Line, Screen


def stored(context: Context, text: str) -> Tensor | None:
    """The very value that a bare $name stands for. The parser would refuse a handle."""
    return context.values.get(text[1:].strip("{}")) if text[:1] == "$" else None


def named_value(context: Context, word: str) -> Tensor:
    """A whole stored value that is ready for use."""
    tensor = stored(context, word)
    if tensor is None:
        if "[" in word:
            raise InputError(f"{word[:60]} is a part of a value", "name the whole of it")
        raise unknown("stored value", word[1:], context.values, "`let` lists them")
    if state := state_of(tensor):
        raise InputError(f"{word} is {state}", "`wait` first" if state == "queued" else "make it again")
    return tensor


def _document(tensor: Tensor) -> dict[str, Any]:
    device = backing = size = None
    state = state_of(tensor)
    if isinstance(tensor, Held) and tensor.home.alive and not state:
        device, backing, size = tensor.home.worker.call(native.eager.placement, tensor.number)
    if size is None and not state and tensor.dtype.kind != "opaque":
        size = sum(map(len, tensor.array.flat)) if tensor.dtype.kind == "string" else tensor.array.nbytes
    variable = tensor.holds.document() if isinstance(tensor, Held) and tensor.holds else None
    placement = {"device": device, "backing_device": backing, "bytes": size}
    return {**tensor.spec.document(), "state": state, "variable": variable, **placement}


def show_value(context: Context, args: Args) -> Reply:
    from tfsh._views.compute import handles_view

    name, display = args.name, display_of(context, args)
    parts = parts_of(stored(context, name) or Values(context, args).parse(name))
    documents = [_document(part) for part in parts]
    labels = [name] if len(parts) == 1 else [f"part {at}" for at in range(len(parts))]
    values = {}
    for label, part, document in zip(labels, parts, documents, strict=True):
        if part.dtype.kind != "opaque" and not document["state"]:
            document["value"] = values[label] = part

    def view(screen: Screen) -> Iterator[Line]:
        lines = list(handles_view(name, documents, screen))
        yield from lines
        if values:
            yield ""
            yield from tensors_view(values, screen._replace(height=max(screen.height - len(lines), 12)), display)

    return Reply({"name": name, **(documents[0] if len(parts) == 1 else {"parts": documents})}, view)
