"""Draw a model's graph as a DOT file, or through Graphviz as an SVG."""

from __future__ import annotations

import shutil
import subprocess
import tempfile

from tfsh._cancel import POLL_SECONDS, CancelToken
from tfsh._errors import InputError
from tfsh._graph.graph import CONTROL, TensorRef
from tfsh._graph.rewrite.flatten import flatten
from tfsh._model.names import NameResolver
from tfsh._model.resolve.endpoints import resolve
from tfsh._runtime.client import Client
from tfsh._tasks.export.draw.dot import dot_lines
from tfsh._tasks.export.draw.scopes import FoldedGraph, fold_scopes
from tfsh._tasks.export.options import ExportOptions


def draw(client: Client, options: ExportOptions, svg: bool) -> tuple[bytes, FoldedGraph]:
    """Return the content of the DOT or SVG file, and the folded graph that it shows."""
    program = shutil.which("dot", path=options.search_path)
    if svg and program is None:
        hint = "install Graphviz (apt install graphviz, brew install graphviz), or export FILE.dot"
        raise InputError("an SVG needs Graphviz's dot, which is not on the PATH", hint, code="NOT_FOUND")
    folded = _folded_graph(client.names(options.sig), options)
    text = "".join(f"{line}\n" for line in dot_lines(folded, client.model.name or "graph")).encode()
    if svg and program:
        return _render_svg(program, text, client.cancel), folded
    return text, folded


def _folded_graph(names: NameResolver, options: ExportOptions) -> FoldedGraph:
    """Select the nodes to draw, inline their calls, and fold them by name scope."""
    graph = names.model.graph
    if not graph.nodes:
        raise InputError("there is no graph to draw", "`funcs` lists the functions")
    if not (options.selects_subgraph or names.signature):
        flat = flatten(graph, [TensorRef(name, CONTROL) for name in graph.nodes], names.lookup)
        return fold_scopes(flat, list(flat.nodes), {}, (), options.depth)
    fetches = options.fetches or ([] if options.target else list(names.outputs))
    endpoints = resolve(names, fetches, options.feeds, options.target)
    flat = endpoints.names.flat
    endpoints = endpoints.in_flat_graph(flat)
    fed = {flat.inlined_ref(port.ref): key for key, port in names.inputs.items()} if names.signature else {}
    fed.update((ref, name) for name, ref in endpoints.feeds.items())
    shown = flat.needed(endpoints.roots, fed)
    used = {ref for name in shown for ref in flat.inputs(name)}
    ports = {ref: (name, "input") for ref, name in fed.items() if ref in used}
    ports.update((ref, (name, "output")) for name, ref in endpoints.fetches.items() if names.signature_port(name))
    return fold_scopes(flat, shown, ports, fed, options.depth)


def _render_svg(program: str, text: bytes, cancel: CancelToken) -> bytes:
    """Run Graphviz on DOT text. That can take minutes, so it can be cancelled meanwhile."""
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as picture, tempfile.TemporaryFile() as log:
        source.write(text)
        source.seek(0)
        process = subprocess.Popen([program, "-Tsvg"], stdin=source, stdout=picture, stderr=log)
        try:
            while process.returncode is None:
                cancel.check()
                try:
                    process.wait(POLL_SECONDS)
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
