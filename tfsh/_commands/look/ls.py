"""ls: list nodes."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.nodes import Document, body_rows, inferred, node_row, original
from tfsh._commands.kit.options import SIG
from tfsh._errors import InputError
from tfsh._graph.functions import find_function
from tfsh._model.names import name_matches
from tfsh._views.nodes import listing_view


def _ls(context: Context, args: Args) -> Reply:
    names = context.names(args.sig, running=args.shapes).deep
    if names.model.source.format == "checkpoint":
        raise InputError("a checkpoint has no nodes", "`vars` lists what it holds")

    def wanted(name: str, op: str) -> bool:
        right_op = not args.op or any(fnmatchcase(op.lower(), pattern.lower()) for pattern in args.op.split(","))
        return right_op and name_matches(name, args.glob)

    rows: Iterator[Document]
    if args.in_:
        if args.shapes:
            raise InputError("shapes are inferred along a call path, not for a function alone", "leave out --in")
        body = body_rows(find_function(args.in_, names.model.functions))
        rows = (row for row in body if wanted(row["name"], row["op"]))
    else:
        paths = (path for path in names.listing() if wanted(path, original(names, path).op))
        if args.shapes:
            chosen = list(paths)
            rows = (
                {
                    **node_row(names, path),
                    **(specs[0].document() if specs else {}),
                    "outputs": [each.document() for each in specs],
                }
                for path, specs in zip(chosen, inferred(context, names, chosen), strict=True)
            )
        else:
            rows = (node_row(names, path) for path in paths)
    first = next(rows, None)
    if first is None:
        context.note("no node matches" if names.model.graph.nodes or args.in_ else "there is no graph; try `funcs`")
    everything = (row for part in ([first] if first else [], rows) for row in part)
    return Reply({"nodes": everything}, lambda screen: listing_view(everything, screen))


COMMAND = Command(
    "ls",
    "Look",
    "List nodes, inside functions too",
    _ls,
    [
        Argument(
            "GLOB", "tensor", "a pattern for whole names or their last scopes; without * ? [, any part of a name", "?"
        )
    ],
    [
        Option("--op", "op", "only nodes of these op types", "TYPE"),
        Option("--in", "function", "list the body of a function"),
        Option("--shapes", "switch", "have the library infer dtypes and shapes"),
        SIG,
    ],
    ["ls", "ls 'conv*' --op Relu --shapes"],
    """The top-level nodes come first, then the nodes of the functions that the signature calls, with the branches of
    If and Case. To list the body of a While, name it with --in.""",
)
