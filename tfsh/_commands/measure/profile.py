"""profile: rank nodes over many traced runs."""

from __future__ import annotations

import time
from statistics import median

from tfsh._analysis.trace.events import Trace
from tfsh._analysis.trace.profile import Profile
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Option, Reply
from tfsh._commands.kit.measure import blaming_generated, check_length, length_options, prepare_measuring
from tfsh._commands.kit.options import ALL, FORCE, SIG, STEPS, TARGET, TIMEOUT, VALUES
from tfsh._commands.kit.traces import TRACE, check_trace_file, with_trace, write_trace
from tfsh._runtime.session.tracing import Recording, traced_run
from tfsh._tasks.request import Prepared
from tfsh._views.profile import SECTIONS, profile_view

_SECONDS = 2.0
_FEWEST_RUNS, _ENOUGH_RUNS = 5, 200  # when neither --runs nor --seconds is given


def _is_over(args: Args, runs: int, seconds: float) -> bool:
    if args.runs is None and args.seconds is None:
        return runs >= _ENOUGH_RUNS or (runs >= _FEWEST_RUNS and seconds >= _SECONDS)
    return runs == args.runs or (args.seconds is not None and seconds >= args.seconds)


def _measure(context: Context, args: Args, request: Prepared) -> tuple[Profile, Recording]:
    """The profile, and a typical one of its runs."""
    plan, feeds, cancel = request.plan, request.feeds, context.start_clock(args.timeout)
    with context.progress("warming up", args.warmup) as advance:
        for _ in range(args.warmup):
            cancel.check()
            plan.run(feeds, cancel)
            advance()
    start = time.monotonic()
    with context.progress("profiling", args.runs) as advance:
        first = typical = traced_run(plan, feeds, cancel)[0]
        trace = Trace(*first)
        profile, typical_span = Profile(trace), trace.span
        while True:
            profile.add(trace)
            advance()
            runs = len(profile.spans)
            if context.job:
                context.job.runs = runs
            if _is_over(args, runs, time.monotonic() - start):
                break
            cancel.check()
            trace = Trace(*(recording := traced_run(plan, feeds, cancel, graphs=False)[0]))
            usual = median([*profile.spans[-_ENOUGH_RUNS:], trace.span])
            if abs(trace.span - usual) <= abs(typical_span - usual):
                typical, typical_span = recording, trace.span
    if typical is not first:
        typical.metadata.partition_graphs.extend(first.metadata.partition_graphs)
    return profile, typical


def _profile(context: Context, args: Args) -> Reply:
    check_length(args)
    if args.trace is not None:
        check_trace_file(context, args.trace, args.force)
    request = prepare_measuring(context, args)
    with blaming_generated(request, args):
        profile, typical = _measure(context, args, request)
    context.recent.trace = typical
    feeds = {name: tensor.spec.document() for name, tensor in request.feeds.items()}
    data = {**profile.document(args.depth), "warmup": args.warmup, "feeds": feeds}
    most = None if args.all else args.top or (25 if args.by else 8)
    reply = Reply(data, lambda screen: profile_view(data, screen, args.by, most))
    if args.trace is None:
        return reply
    write_trace(context, args.trace, typical, args.force)
    return with_trace(reply, args.trace)


COMMAND = Command(
    "profile",
    "Measure",
    "Rank nodes, op types and name scopes by time, over many runs",
    _profile,
    [STEPS],
    [
        SIG,
        TARGET,
        *length_options(_SECONDS, 3),
        Option("--by", "choice", "show only this ranking", choices=SECTIONS),
        Option("--top", "count", "rows of each ranking", "K"),
        Option("--depth", "count", "levels of name scope; default: the first at which no scope dominates", "N"),
        ALL,
        TRACE,
        FORCE,
        TIMEOUT,
        *VALUES,
    ],
    ["profile --runs 20", "profile image=rand(8,32,32,3) --by op --seconds 0.2"],
    """It takes the arguments of `run`, and makes up any feed that is missing. Each time is a median over the runs.
    Tracing slows small ops down, so take a run's latency from `bench`. Afterwards `meta` shows a typical run.""",
)
