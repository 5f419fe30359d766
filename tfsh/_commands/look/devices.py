"""devices: where ops can run."""

from __future__ import annotations

from typing import Any

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Reply
from tfsh._library import native
from tfsh._views.terminal.screen import Span, size_text, table


def _devices(context: Context, args: Args) -> Reply:
    session = context.session()
    found = session.call(native.sessions.devices, session.number, cancel=context.cancel)
    library = {"path": session.worker.library, "version": session.call(native.registry.version)}
    # The library reports 256 MiB for every CPU, whatever the machine has.
    devices: list[dict[str, Any]] = [
        {"name": name, "type": kind, "memory": None if kind == "CPU" else size} for name, kind, size in found
    ]
    rows: list[list[Span]] = [
        [each["name"], (each["type"], "type"), size_text(each["memory"]) if each["memory"] else ""] for each in devices
    ]
    footer: list[Span] = [(f"TensorFlow {library['version']}  {library['path']}", "quiet")]
    return Reply({"devices": devices, "library": library}, lambda screen: [*table(rows), footer])


COMMAND = Command(
    "devices",
    "Look",
    "List the session's devices, and the library in use",
    _devices,
    examples=["devices"],
    model="optional",
)
