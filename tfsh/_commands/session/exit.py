"""exit: leave."""

from __future__ import annotations

from tfsh._commands.kit.context import Context, Exit
from tfsh._commands.kit.declare import Args, Argument, Command
from tfsh._errors import InputError


def _exit(context: Context, args: Args) -> None:
    if args.status is not None and not 0 <= args.status < 256:
        raise InputError(f"an exit status is 0 to 255, not {args.status}")
    raise Exit(context.runner.first_failure if args.status is None else args.status)


COMMAND = Command(
    "exit",
    "Session",
    "Leave the prompt or end the script",
    _exit,
    [Argument("STATUS", "int", "the exit status; default: that of a script's first failure, else 0", "?")],
    examples=["exit"],
    details="A named session goes on; `stop` ends it.",
    model="none",
)
