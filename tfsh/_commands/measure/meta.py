"""meta: show a RunMetadata."""

from __future__ import annotations

import os
from typing import Any

from tfsh._analysis.trace.costs import cost_graph
from tfsh._analysis.trace.events import Trace, is_helper
from tfsh._analysis.trace.partitions import changes, is_trace_of, partitions
from tfsh._analysis.trace.profile import Profile
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply, said
from tfsh._commands.kit.options import ALL, FORCE
from tfsh._commands.kit.traces import check_trace_file, parse_trace, with_trace, write_trace
from tfsh._errors import InputError
from tfsh._files import read_bytes
from tfsh._model.names import Names
from tfsh._model.read.load import load_model
from tfsh._model.read.parse import MAX_FILE_BYTES
from tfsh._runtime.session.tracing import Recording
from tfsh._views.meta import SECTIONS, meta_view


def _saved(context: Context, file: str, model_path: str | None) -> Recording:
    if file == "-":
        metadata = parse_trace(context.console.read_all(context.cancel.check), "standard input")
    elif os.path.isdir(file):
        raise InputError(f"{file} is a folder, not a RunMetadata", f"trace the model first: run {file} --trace FILE.pb")
    else:
        metadata = parse_trace(read_bytes(file, MAX_FILE_BYTES), file)
    workspace = context.workspace
    model = workspace.model if model_path is None else load_model(model_path, workspace.options.tags)
    trace = Trace(metadata)
    # The trace does not say which signature ran, and each reaches its own functions.
    for signature in [*model.signatures.values(), None]:
        if is_trace_of(trace, names := Names(model, signature)):
            return Recording(metadata, names)
    if model_path is not None:
        raise InputError(f"{file} is not a trace of {model_path}", f"show it by itself: meta {file}")
    return Recording(metadata)


def _lanes(trace: Trace) -> list[dict[str, Any]]:
    return [
        {
            "device": lane.device,
            "name": lane.name,
            "busy_micros": sum(event.duration for event in lane.events) / 1000,
            "events": [
                {
                    "name": trace.readable[event.node],
                    "op": event.op,
                    "start_micros": event.start / 1000,
                    "micros": event.duration / 1000,
                    "helper": is_helper(event.node, event.op),
                }
                for event in lane.events
            ],
        }
        for lane in trace.lanes
    ]


def _meta(context: Context, args: Args) -> Reply:
    model, file = (args.model, args.file_) if args.file_ else (None, args.model)
    if args.output:
        check_trace_file(context, args.output, args.force)
    recording = _saved(context, file, model) if file else context.recent.trace
    if recording is None:
        hint = "trace one with `run --trace FILE.pb` or `profile`, or name a saved RunMetadata: meta FILE"
        raise InputError("no run has been traced", hint, code="FAILED_PRECONDITION")
    if args.output:
        write_trace(context, args.output, recording, args.force)
        return with_trace(said({}), args.output)
    trace = Trace(*recording)
    profile = Profile(trace)
    profile.add(trace)
    data = {
        "micros": trace.span / 1000,
        "peak_bytes": trace.peak(),
        "ops": profile.nodes(),
        "lanes": _lanes(trace),
        "partitions": partitions(trace),
        "changes": changes(trace),
        "cost_graph": cost_graph(trace),
    }
    return Reply(data, lambda screen: meta_view(data, screen, args.show, args.all))


COMMAND = Command(
    "meta",
    "Measure",
    "Show a traced run: timeline, nodes, optimised graphs and costs",
    _meta,
    [
        Argument("MODEL", "path", "the model that FILE is a trace of; default: the loaded one, if it fits", "?"),
        Argument("FILE", "path", "a RunMetadata, binary or text; default: the last traced run", "?", key="file_"),
    ],
    [
        Option("--show", "choice", "one part, in full", choices=SECTIONS),
        ALL,
        Option("--output", "path", "convert it: to JSON for Perfetto, or to .pb or .pbtxt", short="-o"),
        FORCE,
    ],
    ["run image=rand --repeat 5 --trace run.pb", "meta", "meta --show graphs", "tfsh meta cnn run.pb -o run.json"],
    """`run --trace` and `profile` leave a trace for it. A single path is FILE. It needs no library. The cost graph is
    TensorFlow's if the session had build_cost_model set, and is otherwise made from the times and the graphs.""",
    model="none",
)
