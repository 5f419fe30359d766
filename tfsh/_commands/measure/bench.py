"""bench: time untraced runs."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Option, Reply
from tfsh._commands.kit.measure import MOST_RUNS, blaming_generated, check_length, length_options, prepare_measuring
from tfsh._commands.kit.options import SIG, STEPS, TARGET, TIMEOUT, VALUES
from tfsh._errors import InputError
from tfsh._library import native
from tfsh._runtime.session.timing import Schedule, Timings, time_runs
from tfsh._runtime.session.variables import session_variables
from tfsh._runtime.workspace import Workspace
from tfsh._views.bench import bench_view

_SECONDS = 2.0
_MOST_CONCURRENCY = 128
_BINS = 12


def _load(context: Context) -> float | None:
    """The seconds that the session takes to open, if it has yet to. The library's own start is left out."""
    if context.workspace.live_session is not None:
        return None
    context.workspace.worker().call(native.api.release, cancel=context.cancel)
    start = time.perf_counter()
    context.session()
    return time.perf_counter() - start


def _carry_variables(source: Workspace, context: Context) -> None:
    live = source.live_session
    if live is not None and live.used and not live.target:
        variables = session_variables(live)
        session_variables(context.session()).write(variables.read(variables.initialised()))


def _figures(timings: Timings) -> dict[str, Any]:
    micros = timings.nanos / 1000
    p50, p90, p99 = np.percentile(micros, [50, 90, 99])
    times = {"p50": p50, "p90": p90, "p99": p99, "min": micros.min(), "mean": micros.mean(), "max": micros.max()}
    return {
        **{f"{name}_micros": round(float(value), 3) for name, value in times.items()},
        "histogram": np.histogram(micros, _BINS, (micros.min(), p99))[0].tolist(),
        "runs": len(micros),
        "seconds": timings.span / 1e9,
        "runs_per_second": round(len(micros) * 1e9 / timings.span, 3),
    }


def _measure(context: Context, args: Args, user: Workspace) -> Reply:
    load = _load(context)
    request = prepare_measuring(context, args)
    if context.workspace is not user:
        _carry_variables(user, context)
    plan, cancel = request.plan, context.start_clock(args.timeout)
    cold = "step" not in vars(plan)
    seconds = _SECONDS if args.runs is None and args.seconds is None else args.seconds
    schedule = Schedule(args.concurrency, args.warmup, args.runs or MOST_RUNS, seconds)
    shown = 0

    def report(runs: int) -> None:
        nonlocal shown
        for _ in range(runs - shown):
            advance()
        shown = runs
        if context.job:
            context.job.runs = runs

    with blaming_generated(request, args), context.progress("timing", args.runs) as advance:
        first = time_runs(plan, request.feeds, Schedule(1, 0, 1, None), cancel, report).span if cold else None
        timings = time_runs(plan, request.feeds, schedule, cancel, report)
        report(len(timings.nanos))
    data = {
        "load_micros": None if load is None else round(load * 1e6, 3),
        "first_run_micros": None if first is None else first / 1000,
        **_figures(timings),
        "warmup": args.warmup,
        "concurrency": args.concurrency,
        "threads": context.options.threads,
        "feeds": {name: tensor.spec.document() for name, tensor in request.feeds.items()},
    }
    return Reply(data, lambda screen: bench_view(data, screen))


def _bench(context: Context, args: Args) -> Reply:
    check_length(args)
    if args.concurrency > _MOST_CONCURRENCY:
        raise InputError(f"--concurrency takes 1 to {_MOST_CONCURRENCY}, not {args.concurrency}")
    context.model  # noqa: B018
    user = context.workspace
    if args.threads in (None, user.options.threads) and not (args.fresh and user.live_session):
        return _measure(context, args, user)
    # A process's thread pools are sized once, by its first session.
    with context.apart(options=user.options._replace(threads=args.threads or user.options.threads)) as other:
        return _measure(other, args, user)


COMMAND = Command(
    "bench",
    "Measure",
    "Time the load, the first run and many untraced runs",
    _bench,
    [STEPS],
    [
        SIG,
        TARGET,
        *length_options(_SECONDS, 5),
        Option("--concurrency", "count", "runs in flight at once, on one session", "N", default=1),
        Option("--threads", "count", "threads within an op, and across ops", "N"),
        Option("--fresh", "switch", "load the model anew, beside the session, to time the load and the first run"),
        TIMEOUT,
        *VALUES,
    ],
    ["bench --runs 200", "bench image=rand(8,32,32,3) --concurrency 2 --seconds 0.2"],
    """It takes the arguments of `run`, and makes up any feed that is missing. Only TF_SessionRun is timed, as a C
    program would time it. In a session, --threads and --fresh use a second library with a copy of the variables.""",
)
