"""wait: for jobs, and show their results."""

from __future__ import annotations

from tfsh._commands.jobs._relay import Relay
from tfsh._commands.kit.context import Context, Failed
from tfsh._commands.kit.declare import Args, Argument, Command, Reply
from tfsh._commands.kit.options import TIMEOUT
from tfsh._errors import Interrupted
from tfsh._tasks.state.jobs import wait
from tfsh._views.terminal.screen import View


def _finish_queued(context: Context) -> bool:
    """The work of `op --async` and `call --async`. The last one's results are shown."""
    from tfsh._runtime.eager.context import Eager
    from tfsh._views.tensor.summary import tensors_view

    done = context.workspace.part(Eager).wait(context.cancel)
    if done:
        outputs = done[-1].results
        context.recent.results = {**outputs} or context.recent.results
        view: View = lambda screen: tensors_view(outputs, screen) if outputs else ()  # noqa: E731
        context.emit(Reply({"finished": len(done), "outputs": outputs}, view))
    return bool(done)


def _wait(context: Context, args: Args) -> Reply | None:
    jobs = context.workspace.jobs
    chosen = [jobs.find(args.job)] if args.job else [job for job in jobs.all if job is not context.job]
    context.start_clock(args.timeout)
    relay, status = Relay(context), 0
    had_queued = not args.job and _finish_queued(context)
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
