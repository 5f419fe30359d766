"""run: TF_SessionRun."""

from __future__ import annotations

import itertools

from tfsh._commands._context import Context
from tfsh._commands._declare import Args, Command, Option, Reply
from tfsh._commands._feeds import Request, prepare_run
from tfsh._commands._options import SIG, STEPS, TARGET, TENSORS, TIMEOUT, VALUES
from tfsh._commands._results import Results
from tfsh._errors import InputError, LibraryError, TensorFlowError, counted
from tfsh._values.tensor import Tensor


def _repeat(context: Context, request: Request, times: int | None) -> dict[str, Tensor]:
    """The results of the last run. Without `times`, until a queue or a dataset runs out."""
    outputs: dict[str, Tensor] = {}
    for done in itertools.count() if times is None else range(times):
        context.cancel.check()
        try:
            outputs = request.plan.run(request.feeds, context.cancel)
        except TensorFlowError as error:
            if times is not None or isinstance(error, LibraryError) or error.code != "OUT_OF_RANGE":
                raise
            context.note(f"ended after {counted(done, 'run')}: {error.message}")
            break
        if context.job:
            context.job.runs = done + 1
    return outputs


def _run(context: Context, args: Args) -> Reply:
    if args.repeat != "forever" and not (args.repeat.isdecimal() and len(args.repeat) < 19 and int(args.repeat)):
        raise InputError(f"--repeat takes a number of at least 1, or forever, not {args.repeat!r}")
    request = prepare_run(context, args)
    results = Results(context, args, list(request.plan.fetches))
    cancel = context.start_clock(args)
    if args.repeat == "1":
        outputs = request.plan.run(request.feeds, cancel)
    else:
        outputs = _repeat(context, request, None if args.repeat == "forever" else int(args.repeat))
    return results.reply(outputs, brief=len(request.plan.wiring.globbed) > 1)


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
        TIMEOUT,
        *VALUES,
        *TENSORS,
    ],
    ["run image=rand", "run scores image=@circle.png --scale 0,1 --top 3", "run 'conv*/Relu' image=ones"],
    """With no fetch or target, it fetches the model's outputs. A name is a key of the signature, a tensor, a node, or a
    tensor inside a function, by its call path or any unique suffix. A glob fetches every match. `help values` has the
    ways to write a value.""",
)
