"""run: TF_SessionRun."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Option, Reply
from tfsh._commands.kit.options import SIG, STEPS, TARGET, TENSORS, TIMEOUT, VALUES
from tfsh._commands.kit.results import Results
from tfsh._commands.kit.traces import TRACE, check_trace_file, with_trace, write_trace
from tfsh._commands.kit.words import run_request
from tfsh._errors import InputError, Interrupted, StatusError, TensorFlowError, TimedOut, counted
from tfsh._runtime.session.tracing import Recording, traced_run
from tfsh._tasks.request import prepare
from tfsh._values.tensor import Tensor

Outcome = tuple[Recording | None, dict[str, Tensor]]


def _times(repeat: str) -> int | None:
    if repeat == "forever":
        return None
    if not (repeat.isdecimal() and len(repeat) < 19 and int(repeat)):
        raise InputError(f"--repeat takes a number of at least 1, or forever, not {repeat!r}")
    return int(repeat)


def _repeat(context: Context, args: Args, times: int | None, once: Callable[[bool], Outcome]) -> Outcome:
    """The outcome of the last run. Without `times`, until a queue or a dataset runs out.

    `once` is told whether its run may be the last.
    """
    outcome: Outcome = (None, {})
    with context.progress("running", times) as advance:
        for done in itertools.count() if times is None else range(times):
            try:
                context.cancel.check()
                # Guarded run by run: were the whole command retried, the runs so far would be made again.
                outcome = context.workspace.guarded(lambda: once(times in (None, done + 1)))  # noqa: B023
            except (TensorFlowError, Interrupted, TimedOut) as error:
                ran_out = times is None and isinstance(error, StatusError) and error.code == "OUT_OF_RANGE"
                if ran_out and (done or not (args.expect or args.output or args.trace)):
                    context.note(f"ended after {counted(done, 'run')}: {error.message}")
                    break
                if done and not (context.job and isinstance(error, Interrupted)):  # `cancel` gives the count itself
                    error.hint = "\n".join(filter(None, [f"after {counted(done, 'run')}", error.hint]))
                raise
            advance()
            if context.job:
                context.job.runs = done + 1
    return outcome


def _run(context: Context, args: Args) -> Reply:
    times, tracing = _times(args.repeat), args.trace is not None
    if tracing:
        check_trace_file(context, args.trace, args.force)
        if args.output and os.path.realpath(args.output) == os.path.realpath(args.trace):
            raise InputError(f"--trace and --output both name {args.trace}")
    request = prepare(context, run_request(context, args))
    plan, feeds = request.plan, request.feeds
    results = Results(context, args, list(plan.fetches))
    cancel = context.start_clock(args.timeout)

    def once(last: bool) -> Outcome:
        return traced_run(plan, feeds, cancel) if tracing and last else (None, plan.run(feeds, cancel))

    recording, outputs = once(True) if times == 1 else _repeat(context, args, times, once)
    reply = results.reply(outputs, brief=len(plan.wiring.globbed) > 1)
    if recording is None:
        return reply
    context.recent.trace = recording
    try:
        write_trace(context, args.trace, recording, args.force)
    except InputError as error:
        context.emit(reply)  # the run cannot be undone, so its results are still delivered
        error.hint = "the trace is kept: meta -o FILE"
        raise
    return with_trace(reply, args.trace)


COMMAND = Command(
    "run",
    "Run",
    "Feed tensors, fetch tensors and run ops",
    _run,
    [STEPS],
    [
        SIG,
        TARGET,
        Option(
            "--repeat",
            "text",
            "run again and again; forever ends when a queue is closed and empty",
            "N|forever",
            default="1",
        ),
        TRACE,
        TIMEOUT,
        *VALUES,
        *TENSORS,
    ],
    ["run image=rand", "run scores image=@circle.png --scale 0,1 --top 3", "run 'conv*/Relu' image=ones"],
    """With no fetch or target, it fetches the model's outputs. A name is a key of the signature, a tensor, a node, or a
    tensor inside a function, by its call path or any unique suffix. A glob fetches every match. `help values` has the
    ways to write a value. With --repeat, the results and the trace are those of the last run.""",
)
