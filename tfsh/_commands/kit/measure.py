"""What profile and bench share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Option
from tfsh._commands.kit.words import run_request, sort_steps
from tfsh._errors import InputError, StatusError, listed
from tfsh._tasks.request import Prepared, prepare

MOST_RUNS = 10_000_000
_CHANGES_STATE = re.compile(
    "Assign|(Resource)?(Sparse)?(Apply|Scatter(?!Nd$))|Queue(En|De)queue|IteratorGetNext|CountUpTo"
)


def length_options(seconds: float, warmup: int) -> tuple[Option, ...]:
    return (
        Option("--runs", "count", "measure this many runs", "N"),
        Option(
            "--seconds", "number", f"measure for this long; default: {seconds:g}, unless --runs is given", "SECONDS"
        ),
        Option("--warmup", "int", f"runs to make before measuring; default: {warmup}", "N", default=warmup),
    )


def check_length(args: Args) -> None:
    for flag, value in (("--runs", args.runs or 1), ("--warmup", args.warmup)):
        if not 0 <= value <= MOST_RUNS:
            raise InputError(f"{flag} takes {int(flag == '--runs')} to {MOST_RUNS:,}, not {value}")


def prepare_measuring(context: Context, args: Args) -> Prepared:
    request = prepare(context, run_request(context, args), generate=True)
    plan = request.plan
    if not plan.wiring.needed:
        raise InputError("there is nothing to measure: every fetch is fed", "fetch a tensor that is computed")
    if changing := sorted(filter(_CHANGES_STATE.match, plan.ops)):
        context.note(f"every run changes the session's state ({listed(changing, 3)})")
    return request


@contextmanager
def blaming_generated(request: Prepared, args: Args) -> Iterator[None]:
    """A model that fails on made-up feeds is probably not at fault."""
    try:
        yield
    except StatusError as error:
        steps = sort_steps(args.steps)
        made = [name for name in request.feeds if name not in steps.feeds]
        if made and not steps.files and error.code == "INVALID_ARGUMENT":
            from tfsh._model.samples import sample_feeds

            samples = sample_feeds(request.names, {name: request.plan.feed_specs[name] for name in made[:4]})
            advice = f"generated feeds may not suit this model; give your own, as in {' '.join(samples)}"
            error.hint = f"{error.hint}\n{advice}" if error.hint else advice
        raise
