"""jobs: list background commands."""

from __future__ import annotations

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Reply
from tfsh._errors import counted
from tfsh._tasks.state.jobs import list_all
from tfsh._views.terminal.layout import seconds_text
from tfsh._views.terminal.screen import Span, table

_STYLES = {"running": "type", "done": "good", "cancelled": "quiet", "failed": "bad"}


def _jobs(context: Context, args: Args) -> Reply:
    document = list_all(context)
    rows: list[list[Span]] = [
        [
            str(job["job"]),
            (job["state"], _STYLES[job["state"]]),
            seconds_text(job["seconds"]),
            counted(job["runs"], "run") if job["runs"] else "",
            job["command"],
        ]
        for job in document["jobs"]
    ]
    if not rows:
        context.note("no jobs")
    return Reply(document, lambda screen: map(screen.fit, table(rows, right=[0, 2, 3])))


COMMAND = Command(
    "jobs",
    "Jobs",
    "List the commands in the background",
    _jobs,
    examples=["run ^double --repeat forever &", "jobs"],
    details="A trailing & or --background makes a job of a command. A job keeps its results until `wait` shows them.",
    model="none",
    lasting="yes",
)
