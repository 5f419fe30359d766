"""wait: for jobs, and show their results."""

from __future__ import annotations

from tfsh._commands.jobs._relay import Relay
from tfsh._commands.kit.context import Context, Failed
from tfsh._commands.kit.declare import Args, Argument, Command, Reply
from tfsh._commands.kit.options import TIMEOUT
from tfsh._errors import Interrupted
from tfsh._tasks.state.jobs import finish_queued, wait


def _show_queued(context: Context) -> bool:
    """Returns whether --async had queued anything."""
    from tfsh._views.tensor.summary import tensors_view

    document = finish_queued(context)
    outputs = document["outputs"]
    if document["finished"]:
        context.emit(Reply(document, lambda screen: tensors_view(outputs, screen) if outputs else ()))
    return document["finished"] > 0


def _wait(context: Context, args: Args) -> Reply | None:
    jobs = context.workspace.jobs
    chosen = [jobs.find(args.job)] if args.job else [job for job in jobs.all if job is not context.job]
    context.start_clock(args.timeout)
    relay, status = Relay(context), 0
    had_queued = not args.job and _show_queued(context)
    for job in chosen:
        wait(context, job, relay)
        failed = job.status
        if job.error is not None and (args.job or not isinstance(job.error, Interrupted)):
            context.console.error(job.error, context.json, f"job {job.number}: {job.line}")
            failed = job.error.exit_status
        status = status or failed
    if status:
        raise Failed(status)
    return None if relay.used or had_queued else Reply({})


COMMAND = Command(
    "wait",
    "Jobs",
    "Wait for a job, and show its results",
    _wait,
    [Argument("JOB", "job", "its number; default: all of them", "?")],
    [TIMEOUT],
    ["dequeue 0 &", "enqueue 0 7", "wait"],
    "The exit status is the job's. Without JOB it also finishes what --async queued, which Ctrl-C cancels.",
    model="none",
    lasting="yes",
)
