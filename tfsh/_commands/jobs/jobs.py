"""jobs: list background commands."""

from __future__ import annotations

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Reply
from tfsh._errors import counted
from tfsh._views.terminal.layout import seconds_text
from tfsh._views.terminal.screen import Span, table

_STYLES = {"running": "type", "done": "good", "cancelled": "quiet", "failed": "bad"}


def _jobs(context: Context, args: Args) -> Reply:
    jobs = context.workspace.jobs.all
    rows: list[list[Span]] = [
        [
            str(job.number),
            (job.state, _STYLES[job.state]),
            seconds_text(job.seconds),
            counted(job.runs, "run") if job.runs else "",
            job.line,
        ]
        for job in jobs
    ]
    documents = [
        {"job": job.number, "state": job.state, "seconds": job.seconds, "runs": job.runs, "command": job.line}
        for job in jobs
    ]
    if not jobs:
        context.note("no jobs")
    return Reply({"jobs": documents}, lambda screen: map(screen.fit, table(rows, right=[0, 2, 3])))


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
