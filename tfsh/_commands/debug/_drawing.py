"""The pictures that `export` writes."""

from __future__ import annotations

import shutil
import subprocess
import tempfile

from tfsh._analysis.scopes import Folded, fold
from tfsh._cancel import TICK
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args
from tfsh._emit.dot import dot_lines
from tfsh._errors import InputError
from tfsh._graph.graph import CONTROL, Ref
from tfsh._graph.rewrite.flatten import flatten


def _folded(context: Context, args: Args) -> Folded:
    fetches, feeds = args.fetches or [], args.feeds or []
    names = context.names(args.sig).reaching([*fetches, *feeds, *args.target])
    model = names.model
    if not model.graph.nodes:
        raise InputError("there is no graph to draw", "`funcs` lists the functions")
    if not (fetches or feeds or args.target or names.signature):
        flat = flatten(model.graph, [Ref(name, CONTROL) for name in model.graph.nodes], names.lookup)
        return fold(flat, list(flat.nodes), {}, (), args.depth)
    flat = names.flat
    words = fetches or ([] if args.target else list(names.outputs))
    outputs = {flat.ref(names.tensor(name)): name for word in words for name in names.expand(word)}
    roots = [*outputs, *(Ref(names.tensor(name).node, CONTROL) for name in args.target)]
    fed = {flat.ref(names.tensor(name, "feed")): name for name in [*(names.inputs if names.signature else ()), *feeds]}
    shown = flat.needed(roots, fed)
    used = {ref for name in shown for ref in flat.inputs(name)}
    ports = {ref: (name, "input") for ref, name in fed.items() if ref in used}
    ports.update((ref, (name, "output")) for ref, name in outputs.items() if names.keyed(name))
    return fold(flat, shown, ports, fed, args.depth)


def draw(context: Context, args: Args, svg: bool) -> tuple[bytes, Folded]:
    program = shutil.which("dot", path=context.console.environment.get("PATH"))
    if svg and program is None:
        hint = "install Graphviz (apt install graphviz, brew install graphviz), or export FILE.dot"
        raise InputError("an SVG needs Graphviz's dot, which is not on the PATH", hint, code="NOT_FOUND")
    folded = _folded(context, args)
    text = "".join(f"{line}\n" for line in dot_lines(folded, context.model.name or "graph")).encode()
    return (_lay_out(context, program, text) if svg and program else text), folded


def _lay_out(context: Context, program: str, text: bytes) -> bytes:
    """Graphviz can take minutes, so it is watched for Ctrl-C."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as picture, tempfile.TemporaryFile() as log:
        given.write(text)
        given.seek(0)
        process = subprocess.Popen([program, "-Tsvg"], stdin=given, stdout=picture, stderr=log)
        try:
            while process.returncode is None:
                context.cancel.check()
                try:
                    process.wait(TICK)
                except subprocess.TimeoutExpired:
                    continue
        finally:
            process.kill()
            process.wait()
        if process.returncode:
            log.seek(0)
            reason = log.readline(200).decode(errors="replace").strip() or f"status {process.returncode}"
            raise InputError(f"Graphviz failed: {reason}", "draw less, with a smaller --depth or with --fetches")
        picture.seek(0)
        return picture.read()
