"""info: a model at a glance."""

from __future__ import annotations

import shlex

from tfsh._analysis.overview import first_run, overview
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Reply
from tfsh._commands.kit.options import ALL, SIG
from tfsh._views.info import info_view


def _run_line(context: Context, args: Args) -> str:
    (verb, *words), options = first_run(context.names(args.sig))
    given, runner = context.options, context.runner
    options = [flag for flag in options if not getattr(given, flag[2:].replace("-", "_"))]
    if not runner.one_shot:
        line = " ".join([verb, *words])
        return f"load {' '.join(options)}; {line}" if options else line
    options += ["--tags", ",".join(given.tags)] if given.tags else []
    options += ["--checkpoint", given.checkpoint] if given.checkpoint else []
    options += [flag for flag, on in (("--init", given.init), ("--soft-placement", given.soft_placement)) if on]
    return shlex.join(["tfsh", verb, context.model.source.path, *words, *options])


def _info(context: Context, args: Args) -> Reply:
    data = {**overview(context.names(args.sig)), "run": _run_line(context, args)}
    functions = list(context.model.functions)
    return Reply(data, lambda screen: info_view(data, functions, args.all, screen))


COMMAND = Command(
    "info",
    "Look",
    "Show a model's format, signatures, inputs, outputs and ops",
    _info,
    options=[SIG, ALL],
    examples=["info", "info --all"],
    details="""Without a signature, the outputs are a guess, likeliest first. Parameters are the elements of the
    variables and floating-point constants that the outputs depend on. The last line is a command to paste.""",
)
