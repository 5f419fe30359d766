"""export: write the model, a part of it, its functions, its variables or a picture of it."""

from __future__ import annotations

import glob
import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from google.protobuf.message import Message

from tfsh._commands.debug import _exported as exported
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.options import FORCE, SIG, TIMEOUT
from tfsh._errors import InputError, counted, file_error, listed
from tfsh._files import refuse_existing
from tfsh._graph import protos
from tfsh._graph.graph import VARIABLES
from tfsh._scratch import scratch_folder
from tfsh._urls import is_url
from tfsh._views.terminal.layout import at_most, block, labelled, spec_span
from tfsh._views.terminal.screen import Line, Screen, size_text, table

_FORMATS = {
    "binary": r"\.(pb|meta|bin)$",
    "text": r"\.(pbtxt|prototxt|textproto|txtpb|txt|metatxt)$",
    "checkpoint": r"\.(ckpt(-\d+)?|index)$",
    "dot": r"\.(dot|gv)$",
    "svg": r"\.svg$",
}
_CUTS = ("feeds", "fetches", "target")
_TAKES = {
    "checkpoint": (),
    "function-library": ("library", "function", "clear_devices"),
    "picture": (*_CUTS, "depth"),
    "graph": (*_CUTS, "freeze", "clear_devices"),
}


class _Export:
    """Each of the methods named after a kind of result adds its files and its facts."""

    def __init__(self, context: Context, args: Args, path: str, scratch: ExitStack) -> None:
        self.context, self.args, self.model, self.scratch = context, args, context.model, scratch
        self.path, self.format = _destination(path, args.format)
        self.files: dict[str, exported.Writer] = {}
        self.facts: dict[str, Any] = {}
        self.stale: list[str] = []  # files of what is replaced that nothing new takes the place of

    def prepare(self) -> None:
        args, source = self.args, self.model.source
        kind = {"checkpoint": "checkpoint", "dot": "picture", "svg": "picture"}.get(self.format, "graph")
        if kind == "graph" and (args.library or args.function or (self.model.functions and not self.model.graph.nodes)):
            kind = "function-library"
        # As a one-shot, --clear-devices is also how the model is loaded.
        allowed = {*_TAKES[kind], *(["clear_devices"] if self.context.options.clear_devices else [])}
        for name in sorted({name for names in _TAKES.values() for name in names} - allowed):
            if getattr(args, name):
                raise InputError(f"--{name.replace('_', '-')} does not apply to a {kind.replace('-', ' ')}")
        if source.format == "checkpoint" and kind != "checkpoint":
            raise InputError("a checkpoint holds values but no graph", f"export GRAPH PATH --checkpoint {source.path}")
        if self.path != "-":
            refuse_existing(f"{self.path}.index" if kind == "checkpoint" else self.path, args.force)
        if kind == "checkpoint":
            self.facts = {"format": kind, "variables": self.checkpoint(self.path)}
        elif kind == "picture":
            self.picture()
        elif kind == "graph":
            self.graph()
        else:
            library = exported.function_library(self.model, args.function)
            self.message(kind, library, nodes=0, functions=len(library.function))

    def message(self, kind: str, message: Message, **facts: object) -> None:
        if self.args.clear_devices or self.context.options.clear_devices:
            for node in exported.nodes_in(message):
                node.ClearField("device")
        self.files = {self.path: exported.message_writer(message, self.format == "text"), **self.files}
        self.facts = {"format": kind, "text": self.format == "text", **facts, **self.facts}

    def picture(self) -> None:
        from tfsh._commands.debug._drawing import draw

        self.context.start_clock(self.args.timeout)
        data, folded = draw(self.context, self.args, self.format == "svg")
        self.files[self.path] = lambda file: file.write(data)
        self.facts = {"format": self.format, "boxes": len(folded.boxes), "depth": folded.depth}

    def checkpoint(self, prefix: str) -> int:
        from tfsh._runtime.snapshot import write_checkpoint

        if prefix == "-":
            raise InputError("a checkpoint is several files, so it cannot go to standard output")
        context, near = self.context, os.path.abspath(prefix)
        while not os.path.isdir(near := os.path.dirname(near)):
            pass
        try:  # on the same disk, as /tmp may be too small
            folder = self.scratch.enter_context(scratch_folder(".tfsh-", near))
        except OSError as error:
            raise file_error(error, prefix, "write") from None
        if self.model.source.format != "checkpoint":
            context.session()
        count, notes = write_checkpoint(
            context.workspace, os.path.join(folder, "v"), context.start_clock(self.args.timeout)
        )
        for note in notes:
            context.note(note)
        for name in sorted((name for name in os.listdir(folder) if name.startswith("v.")), reverse=True):
            self.files[prefix + name[1:]] = exported.copier(os.path.join(folder, name))
        self.stale += [
            path for path in glob.glob(f"{glob.escape(prefix)}.data-?????-of-?????") if path not in self.files
        ]
        return count

    def graph(self) -> None:
        args, model, name = self.args, self.model, os.path.basename(self.path)
        kind = "metagraph" if re.search(r"\.meta(\.?(pb)?txt)?$", name) else "graphdef"
        kind = "savedmodel" if name in ("saved_model.pb", "saved_model.pbtxt") else kind
        message: Message
        if args.freeze or any(getattr(args, each) for each in _CUTS) or (args.sig and kind == "graphdef"):
            message = self._part(kind)
        elif kind == "savedmodel":
            message = self._saved_model()
        else:
            message = exported.whole_meta(model) if kind == "metagraph" else exported.whole_graph(model)
        graphs = exported.graphs_in(message)
        graph_def = graphs[model.source.position if len(graphs) > 1 else 0]
        if kind == "graphdef" and model.checkpoint and any(node.op in VARIABLES for node in graph_def.node):
            self.context.note("the file does not hold the variables' values: add --freeze, or also export FILE.ckpt")
        self.message(kind, message, nodes=len(graph_def.node), functions=len(graph_def.library.function))

    def _part(self, kind: str) -> Message:
        from tfsh._commands.debug._subgraph import subgraph

        part = subgraph(self.context, self.args)
        for way, ports in (("inputs", part.inputs), ("outputs", part.outputs)):
            self.facts[way] = [
                {"name": n, "tensor": str(port.ref), **port.spec.document()} for n, port in ports.items()
            ]
        self.facts.update(frozen=part.frozen, init=part.init)
        if kind == "graphdef":
            return part.graph_def
        if kind == "savedmodel" and any(node.op in VARIABLES for node in part.graph_def.node):
            raise InputError("a part of a model has no saver to restore its variables", "add --freeze")
        signature = self.context.names(self.args.sig).signature
        meta = exported.subgraph_meta(part, self.model.tags, signature.key if signature else "serving_default")
        return meta if kind == "metagraph" else protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta])

    def _saved_model(self) -> Message:
        model, folder, workspace = self.model, os.path.dirname(self.path), self.context.workspace
        if model.source.format != "savedmodel":
            raise InputError("only a SavedModel is exported as one with its variables", "add --freeze")
        message = exported.whole_saved_model(model)
        if os.path.realpath(folder) == os.path.realpath(model.folder):
            return message
        parts = ["assets", "assets.extra"]
        options, session = workspace.options, workspace.live_session
        changed = (session and session.used) or options.checkpoint or options.init or options.connect
        if changed and model.graph.named(VARIABLES):
            if len(model.source.tag_sets) > 1:
                self.context.note(f"only the variables of the graph tagged {','.join(model.tags)} are saved")
            self.checkpoint(os.path.join(folder, "variables", "variables"))
        else:
            parts.append("variables")
        for part in parts:
            for parent, _, names in os.walk(os.path.join(model.folder, part)):
                for path in (os.path.join(parent, name) for name in sorted(names)):
                    self.files[os.path.join(folder, os.path.relpath(path, model.folder or "."))] = exported.copier(path)
        return message

    def write(self) -> list[str]:
        if self.facts["format"] == "savedmodel" and os.path.realpath(
            folder := os.path.dirname(self.path)
        ) != os.path.realpath(self.model.folder):
            # A loader prefers saved_model.pb to the text, and restores any variables that it finds.
            others = ["saved_model.pb", "saved_model.pbtxt", "fingerprint.pb", "variables/variables.*"]
            found = (path for each in others for path in glob.glob(os.path.join(glob.escape(folder), each)))
            self.stale += [path for path in found if path not in self.files]
        for path in self.stale:
            refuse_existing(path, self.args.force)
        exported.write_all(self.files, self.args.force)
        for path in self.stale:
            with suppress(OSError):
                os.unlink(path)
        return list(self.files)


def _destination(path: str, wanted: str | None) -> tuple[str, str]:
    """The file, or a checkpoint's prefix, and its format."""
    if path.endswith("/") and wanted in (None, "binary", "text"):
        path += "saved_model.pbtxt" if wanted == "text" else "saved_model.pb"
    elif path.endswith("/") or (os.path.isdir(path) and wanted != "checkpoint"):
        raise InputError(f"{path} is a folder", f"name a file in it, or for a SavedModel: export {path.rstrip('/')}/")
    by_name = (name for name, pattern in _FORMATS.items() if re.search(pattern, path, re.IGNORECASE))
    wanted = wanted or next(by_name, "text" if path == "-" else None)
    if wanted is None:
        raise InputError(
            f"cannot tell from the name what to write to {path}",
            f"use .pb, .pbtxt, .meta, .ckpt, .dot, .svg or FOLDER/, or add --format {'|'.join(_FORMATS)}",
        )
    folder = os.path.dirname(path)
    parent = os.path.dirname(folder) if os.path.basename(path).startswith("saved_model.pb") else folder
    if not os.path.isdir(parent or "."):
        raise InputError(f"cannot write {path}: there is no folder {parent}", f"mkdir -p {parent}", code="NOT_FOUND")
    return (path.removesuffix(".index") if wanted == "checkpoint" else path), wanted


def _view(data: dict[str, Any], screen: Screen) -> Iterator[Line]:
    kinds = {"graphdef": "GraphDef", "metagraph": "MetaGraphDef", "savedmodel": "SavedModel", "svg": "SVG"}
    facts = [kinds.get(data["format"], data["format"].replace("-", " ")) + (" as text" if data.get("text") else "")]
    facts += [counted(data[f"{noun}s"], noun) for noun in ("node", "function", "variable") if data.get(f"{noun}s")]
    facts += [f"{counted(data['frozen'], 'variable')} frozen"] if data.get("frozen") else []
    facts += [f"{data['boxes']:,} boxes at depth {data['depth']}"] if "boxes" in data else []
    yield ["saved ", (listed(data["saved"], 2), "name"), (f"  {', '.join(facts)}, {size_text(data['bytes'])}", "quiet")]
    inputs, outputs = data.get("inputs", []), data.get("outputs", [])
    rows = list(table([(port["name"], "name"), spec_span(port), f"→ {port['tensor']}"] for port in inputs + outputs))
    for label, lines in (("  in", rows[: len(inputs)]), ("  out", rows[len(inputs) :])):
        yield from block(label, at_most(lines, 10, "--json lists them"), screen, 7)
    if data.get("init"):
        yield labelled(
            "  init", [(data["init"], "name"), ("  fills its tables: run it first, or load with --init", "quiet")], 7
        )


def _export(context: Context, args: Args) -> Reply:
    if args.path == "-" and context.json:
        raise InputError("the model and --json cannot both go to standard output", "name a file")
    with ExitStack() as scratch:
        remote = context.workspace.files(context.cancel) if is_url(args.path) else None
        path = scratch.enter_context(remote.staged(args.path)) if remote else args.path
        export = _Export(context, args, path, scratch)
        if export.path == "-" and export.format == "binary" and context.console.screen().terminal:
            raise InputError("a binary file would garble the terminal", "name a file, or use --format text")
        with context.progress("exporting"):
            export.prepare()
            saved = export.write() if export.path != "-" else []
            size = sum(map(os.path.getsize, saved))
            saved = remote.publish(saved[::-1], args.force)[::-1] if remote else saved
    if export.path == "-":
        export.files["-"](content := io.BytesIO())
        context.console.write(content.getvalue())
        return Reply({})
    data = {"saved": saved, "bytes": size, **export.facts}
    return Reply(data, lambda screen: _view(data, screen))


COMMAND = Command(
    "export",
    "Debug",
    "Convert, cut, freeze or draw the model, or save its variables",
    _export,
    [
        Argument(
            "PATH", "path", ".pb, .pbtxt, .meta, .ckpt, .dot, .svg, FOLDER/ for a SavedModel, or - for standard output"
        )
    ],
    [
        Option("--feeds", "tensors", "cut the graph here: these tensors become placeholders", "A,B"),
        Option("--fetches", "tensors", "keep only what these need; default: the model's outputs", "C,D"),
        Option("--target", "tensor", "also keep this op; may be repeated", "OP", "-t", repeat=True),
        Option("--freeze", "switch", "inline calls, and turn variables into constants with their present values"),
        Option("--clear-devices", "switch", "drop the device of every node"),
        Option("--library", "switch", "write only the functions, as a FunctionDefLibrary"),
        Option(
            "--function",
            "function",
            "write only this function and those that it calls; may be repeated",
            "NAME",
            repeat=True,
        ),
        Option("--depth", "count", "how many levels of name scopes a picture opens; default: enough to see", "N"),
        Option("--format", "choice", "what to write, where the name does not say", choices=tuple(_FORMATS)),
        SIG,
        FORCE,
        TIMEOUT,
    ],
    [
        "export graph.pbtxt",
        "export frozen.pb --freeze",
        "export features.pb --freeze --fetches conv2/Relu",
        "export weights.ckpt",
        "export functions.pb --library",
        "export graph.dot --depth 2",
    ],
    """The name says what to write. With --feeds, --fetches or --freeze, only what lies between the inputs and the
    outputs is kept, and the reply gives their tensors' names in the new graph. An SVG needs Graphviz.""",
)
