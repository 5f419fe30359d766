"""List a model's nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from typing import TypedDict

from tfsh._errors import InputError
from tfsh._graph.functions import find_function
from tfsh._model.documents import spec_document
from tfsh._model.names import Names, name_matches
from tfsh._runtime.client import Client
from tfsh._tasks.look.functions import body_rows
from tfsh._tasks.look.nodes import NodeRow, inferred, node_row, original


class Listing(TypedDict):
    nodes: Iterator[NodeRow]  # made on demand, so that the first lines of a large graph come at once


def ls(
    client: Client,
    glob: str | None = None,
    *,
    op: str | None = None,
    in_: str | None = None,
    shapes: bool = False,
    sig: str | None = None,
    flow: bool = False,
) -> Listing:
    """The nodes whose names match `glob`, and whose ops match one of the comma-separated patterns in `op`.

    They come in the file's order. With `flow`, what the signature computes comes first, in the order that data flows.
    """
    names = client.names(sig, running=shapes).deep
    if names.model.source.format == "checkpoint":
        raise InputError("a checkpoint has no nodes", "`vars` lists what it holds")
    wanted = _filter(glob, op)
    rows: Iterator[NodeRow]
    if in_:
        if shapes:
            raise InputError("shapes are inferred along a call path, not for a function alone", "leave out --in")
        body = body_rows(find_function(in_, names.model.functions))
        rows = (row for row in body if wanted(row["name"], row["op"]))
    else:
        listing = _signature_first(names) if flow and names.signature else names.listing()
        paths = (path for path in listing if wanted(path, original(names, path).op))
        rows = _with_shapes(client, names, list(paths)) if shapes else (node_row(names, path) for path in paths)
    first = next(rows, None)
    if first is None:
        client.note("no node matches" if names.model.graph.nodes or in_ else "there is no graph; try `funcs`")
        return {"nodes": rows}
    return {"nodes": chain([first], rows)}


def _filter(glob: str | None, op: str | None) -> Callable[[str, str], bool]:
    patterns = op.lower().split(",") if op else []

    def wanted(name: str, its_op: str) -> bool:
        right_op = not patterns or any(fnmatchcase(its_op.lower(), pattern) for pattern in patterns)
        return right_op and name_matches(name, glob)

    return wanted


def _signature_first(names: Names) -> Iterable[str]:
    """What the signature computes, then the weights and constants that it uses, then everything else."""
    from tfsh._analysis.layers.flow import data_flow

    listed = dict.fromkeys(names.listing())
    flow = data_flow(names)
    first = [path for path in chain(flow.computed, flow.supplies) if path in listed]
    return dict.fromkeys(chain(first, listed))


def _with_shapes(client: Client, names: Names, paths: list[str]) -> Iterator[NodeRow]:
    for path, specs in zip(paths, inferred(client, names, paths), strict=True):
        row = node_row(names, path)
        row["outputs"] = outputs = [spec_document(spec) for spec in specs]
        if outputs:
            row["dtype"], row["shape"] = outputs[0]["dtype"], outputs[0]["shape"]
        yield row
