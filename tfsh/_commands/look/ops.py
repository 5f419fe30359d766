"""ops: list the library's ops."""

from __future__ import annotations

from fnmatch import fnmatchcase

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.op_documents import op_document
from tfsh._errors import nearest
from tfsh._model.names import is_glob
from tfsh._views.ops import ops_view


def _ops(context: Context, args: Args) -> Reply:
    registry, word = context.workspace.registry(), args.glob or ""
    pattern = (word if is_glob(word) else f"*{word}*").lower()
    known = [name for name in sorted(registry.ops) if args.all or word[:1] == "_" or name[:1] != "_"]
    ops = [op_document(registry, name) for name in known if fnmatchcase(name.lower(), pattern)]
    if args.device:
        ops = [op for op in ops if args.device.upper() in op["kernels"]]
    if not ops:
        close = [] if args.device else nearest(word, known)
        context.note(f"no op matches; nearest: {', '.join(close)}" if close else "no op matches")
    return Reply({"ops": ops}, lambda screen: ops_view(ops, screen))


COMMAND = Command(
    "ops",
    "Look",
    "List the library's ops, with their devices and signatures",
    _ops,
    [Argument("GLOB", "op", "a pattern, or any part of a name, in either case", "?")],
    [
        Option("--device", "text", "only ops with a kernel for this type of device", "TYPE"),
        Option("--all", "switch", "also the internal ops, whose names start with _"),
    ],
    ["ops 'Conv2D*'", "ops matmul"],
    "`show OP` gives one op's attributes and kernels.",
    model="optional",
)
