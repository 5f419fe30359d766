"""ls: list nodes."""

from __future__ import annotations

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.options import SIG
from tfsh._tasks.look.ls import ls
from tfsh._views.nodes import listing_view


def _ls(context: Context, args: Args) -> Reply:
    listing = ls(context, args.glob, op=args.op, in_=args.in_, shapes=args.shapes, sig=args.sig, flow=not context.json)
    return Reply(listing, lambda screen: listing_view(listing["nodes"], screen))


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
    """What the signature computes comes first, in the order that data flows, then its weights and constants, then the
    rest. With --json, or without a signature, the order is the file's: top-level nodes, then those in functions.""",
)
