"""source: run a script."""

from __future__ import annotations

from tfsh._commands.kit.context import Context, Failed
from tfsh._commands.kit.declare import Args, Argument, Command, Option


def _source(context: Context, args: Args) -> None:
    if status := context.runner.run_file(args.file, args.keep_going):
        raise Failed(status)


COMMAND = Command(
    "source",
    "Session",
    "Run the commands in a file",
    _source,
    [Argument("FILE", "path", "the script")],
    [Option("--keep-going", "switch", "go on after a failure")],
    ["source smoke.tfsh"],
    model="none",
)
