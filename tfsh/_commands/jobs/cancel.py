"""cancel: end a job."""

from __future__ import annotations

from tfsh._commands.kit.collect import collect
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Reply


def _cancel(context: Context, args: Args) -> Reply | None:
    job = context.workspace.jobs.find(args.job)
    job.cancel.interrupt()
    job.wait(context.cancel)
    replies, _ = collect(context, job)
    if job.error is not None and (job.state == "failed" or job.error.hint):
        context.note(f"job {job.number}: {job.error.hint if job.state == 'cancelled' else job.error.message}")
    return None if replies else Reply({"job": job.number, "state": job.state, "runs": job.runs})


COMMAND = Command(
    "cancel",
    "Jobs",
    "End a job, as Ctrl-C would",
    _cancel,
    [Argument("JOB", "job", "its number")],
    examples=["dequeue 0 &", "cancel 1"],
    details="If the job has results already, they are shown.",
    model="none",
    lasting="yes",
)
