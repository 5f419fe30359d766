"""Show the replies that a job has kept."""

from __future__ import annotations

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Reply


class Relay:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.used = False

    def __call__(self, reply: object) -> None:
        assert isinstance(reply, Reply)
        self._context.emit(reply)
        self.used = True
