"""reset: start the session afresh."""

from __future__ import annotations

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Option, Reply


def _reset(context: Context, args: Args) -> Reply:
    if args.restart:
        context.workspace.restart()
    context.workspace.reset()
    return Reply({})


COMMAND = Command(
    "reset",
    "Session",
    "Put variables and queues back as they were loaded",
    _reset,
    options=[Option("--restart", "switch", "restart the library too, which ends any kernel that cannot be stopped")],
    examples=["reset"],
    details="Partial runs and jobs end. Stored values stay.",
    model="none",
    lasting="yes",
)
