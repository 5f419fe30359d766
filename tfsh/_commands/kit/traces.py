"""Traces as files: RunMetadata in binary and text, and Chrome's JSON."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Option, Reply
from tfsh._commands.kit.saving import check_file, write_file
from tfsh._errors import InputError
from tfsh._files import decode_text
from tfsh._graph import protos
from tfsh._urls import is_url

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tfsh._runtime.session.tracing import Recording
    from tfsh._views.terminal.screen import Line, Screen

TRACE = Option("--trace", "path", "save a trace: JSON for Perfetto, or the RunMetadata as .pb or .pbtxt", "FILE")
_HOW = "save one with `run --trace FILE.pb`, or from the run_metadata buffer of TF_SessionRun"


def check_trace_file(context: Context, path: str, force: bool) -> None:
    """Refuse now what would fail after the run."""
    if not path or path == "-" or "\0" in path:
        raise InputError(f"{path!r} is not a file name", "name a .json, .pb or .pbtxt file")
    check_file(context, path, force)
    if is_url(path):
        return
    folder = os.path.dirname(path) or "."
    if not os.path.isdir(folder):
        raise InputError(f"cannot write {path}: there is no folder {folder}", f"mkdir -p {folder}", code="NOT_FOUND")
    if not os.access(path if os.path.exists(path) and not os.path.isfile(path) else folder, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied", code="PERMISSION_DENIED")


def write_trace(context: Context, path: str, recording: Recording, force: bool) -> None:
    extension = os.path.splitext(path)[1].lower()
    with write_file(context, path, force) as file:
        if extension == ".pb":
            file.write(recording.metadata.SerializeToString())
        elif extension == ".pbtxt":
            from google.protobuf import text_format

            file.write(text_format.MessageToString(recording.metadata).encode())
        else:
            import json

            from tfsh._analysis.trace.events import Trace
            from tfsh._emit.trace import chrome_events

            file.write(b'{"displayTimeUnit": "ns", "traceEvents": [')
            for at, event in enumerate(chrome_events(Trace(*recording))):
                file.write(f"{',' if at else ''}\n{json.dumps(event)}".encode())
            file.write(b"\n]}\n")


def with_trace(reply: Reply, path: str) -> Reply:
    """`reply`, saying where its trace went."""

    def view(screen: Screen) -> Iterator[Line]:
        yield from reply.view(screen)
        yield [(f"saved the trace as {path}", "quiet")]

    return reply._replace(data={**reply.data, "trace": path}, view=view)


def parse_trace(data: bytes, name: str) -> protos.RunMetadata:
    """A RunMetadata in binary or in text, whatever the file is called."""
    from google.protobuf.message import DecodeError

    from tfsh._model.read.parse import parse_text
    from tfsh._model.read.recognise import is_text, recognise, text_head

    if not data:
        hint = "TF_SessionRun fills run_metadata only when its RunOptions set trace_level or output_partition_graphs"
        raise InputError(f"{name} is empty", hint)
    head, metadata = text_head(data), protos.RunMetadata()
    if is_text(head) and head.lstrip()[:1] in "{[" and '"' in head:
        raise InputError(f"{name} is JSON, not a RunMetadata", f"open a Chrome trace in Perfetto, or\n{_HOW}")
    if is_text(head) and any(field.name in head for field in metadata.DESCRIPTOR.fields):
        parse_text(decode_text(data, name), metadata, name)
    else:
        try:
            metadata.ParseFromString(data)
        except (DecodeError, UnicodeDecodeError):
            metadata.Clear()
    ran = any(device.node_stats for device in metadata.step_stats.dev_stats)
    if ran or any(graph.node for graph in metadata.partition_graphs) or _has_costs(metadata):
        return metadata
    model = recognise(data)[0]
    if model and b"/device:" not in data[:100]:  # step statistics that were cut off start like a graph
        raise InputError(f"{name} is a {model}, not a RunMetadata", _HOW)
    raise InputError(f"{name} holds no RunMetadata, or is cut off", _HOW)


def _has_costs(metadata: protos.RunMetadata) -> bool:
    """Other messages parse as a cost graph too, but their nodes have no devices."""
    return any(node.device.startswith("/") for node in metadata.cost_graph.node)
