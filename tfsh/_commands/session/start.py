"""start: begin a named session. The command line acts on it before any session exists; see `_shell/server.py`."""

from __future__ import annotations

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option
from tfsh._commands.kit.options import LOAD
from tfsh._errors import InputError


def already_running(name: str) -> InputError:
    return InputError(f"session {name} is already running", f"end it first: tfsh -s {name} stop", code="ALREADY_EXISTS")


def _start(context: Context, args: Args) -> None:
    if name := context.runner.session_name:
        raise already_running(name)
    raise InputError("a session is started from your Unix shell, and needs a name", "tfsh -s NAME start [MODEL]")


COMMAND = Command(
    "start",
    "Session",
    "Start a named session that outlives the command",
    _start,
    [Argument("MODEL", "path", "the model to load", "?")],
    [Option("--idle", "number", "end the session after this long with no client and no running job", "SECONDS"), *LOAD],
    ["tfsh -s demo start cnn", "tfsh -s demo run image=rand", "tfsh -s demo stop"],
    "Any command then works from any process as `tfsh -s NAME COMMAND`, and `tfsh -s NAME` attaches a prompt.",
    model="none",
)
