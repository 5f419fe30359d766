"""The options that `profile` and `bench` share."""

from __future__ import annotations

from tfsh._commands.kit.declare import Option
from tfsh._tasks.measure.runs import SECONDS


def length_options(warmup: int) -> tuple[Option, ...]:
    return (
        Option("--runs", "count", "measure this many runs", "N"),
        Option(
            "--seconds", "number", f"measure for this long; default: {SECONDS:g}, unless --runs is given", "SECONDS"
        ),
        Option("--warmup", "int", f"runs to make before measuring; default: {warmup}", "N", default=warmup),
    )
