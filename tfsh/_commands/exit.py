"""exit: leave."""

from __future__ import annotations

from tfsh._commands._context import Context, Exit
from tfsh._commands._declare import Args, Argument, Command


def _exit(context: Context, args: Args) -> None:
    raise Exit((args.status or 0) % 256)


COMMAND = Command(
    "exit",
    "Session",
    "Leave the prompt or end the script",
    _exit,
    [Argument("STATUS", "int", "the exit status; default: 0", "?")],
    examples=["exit"],
    details="A named session goes on; `stop` ends it.",
    model="none",
)
