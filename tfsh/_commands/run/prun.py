"""prun: feed and fetch in steps, through TF_SessionPRunSetup and TF_SessionPRun."""

from __future__ import annotations

from typing import Any

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.options import SIG, TARGET, TENSORS, TIMEOUT, VALUES
from tfsh._commands.kit.results import Results
from tfsh._commands.kit.words import Values, run_request, sort_steps
from tfsh._errors import InputError, listed
from tfsh._graph.dtypes import Spec
from tfsh._runtime.session.partial import PartialRun, Ruined
from tfsh._views.prun import partial_runs_view

_DEFAULT = "default"
_NAME = Option("--name", "text", "which partial run, when several are open", "NAME")


def _find(context: Context, args: Args) -> tuple[str, PartialRun]:
    context.workspace.settle()
    if (session := context.workspace.live_session) and session.cut_off:
        context.session()  # which drops the partial runs that the server has lost
    runs = dict(context.workspace.partial_runs)
    name = args.name or (next(iter(runs)) if len(runs) == 1 else _DEFAULT)
    if name in runs:
        return name, runs[name]
    if not runs:
        raise InputError("no partial run is open", "prun setup --feeds A,B --fetches C", code="FAILED_PRECONDITION")
    raise InputError(f"no partial run named {name!r}", f"add --name with one of: {listed(runs)}", code="NOT_FOUND")


def _document(name: str, run: PartialRun) -> dict[str, Any]:
    waiting = run.waiting
    return {
        "name": name,
        "feeds": {key: spec.document() for key, spec in run.plan.feed_specs.items()},
        "fetches": list(run.plan.fetches),
        "targets": run.targets,
        "fed": [key for key in run.plan.feeds if key in run.fed],
        "pending": run.pending_feeds,
        "fetched": [key for key in run.plan.fetches if key in run.fetched],
        "ready": [key for key, feeds in waiting.items() if not feeds],
        "waiting": {key: feeds for key, feeds in waiting.items() if feeds},
    }


def _shown(runs: dict[str, PartialRun]) -> Reply:
    documents = [_document(name, run) for name, run in runs.items()]
    return Reply({"partial_runs": documents}, lambda screen: partial_runs_view(documents, screen))


def _setup(context: Context, args: Args) -> Reply:
    name, runs = args.name or _DEFAULT, context.workspace.partial_runs
    steps = sort_steps(args.steps, args.target)
    if steps.feeds or steps.files:
        raise InputError(
            "a setup declares its feeds, and a step gives their values", "prun setup --feeds A,B; prun step A=1"
        )
    names, session = context.names(args.sig, running=True), context.session()
    with session.lock:
        if name in runs:
            raise InputError(f"partial run {name} is still open", "`prun close` it, or open another with --name")
        runs[name] = run = PartialRun(
            session, names, [*(args.fetches or ()), *steps.fetches], args.feeds, steps.targets
        )
    context.note("execution has started: whatever needs no feed runs now, and the rest as its feeds arrive")
    return _shown({name: run})


def _step(context: Context, args: Args) -> Reply:
    name, run = _find(context, args)
    steps, values = sort_steps(args.steps), Values(context, args)
    if steps.targets:
        raise InputError("targets belong to the setup, and run by themselves once their feeds arrive")

    def spec_of(feed: str) -> Spec:
        return run.plan.feed_specs[run.declared_name(feed, "feed")]

    feeds = run_request(context, args).read_files(run.pending_feeds, spec_of)
    feeds.update({feed: values.parse(text, spec_of(feed), feed) for feed, text in steps.feeds.items()})
    fetches = [each for word in steps.fetches for each in run.plan.wiring.names.expand(word)]
    if not (fetches or feeds):
        fetches = _document(name, run)["ready"]
        if not fetches and run.pending_feeds:
            raise InputError("nothing can be fetched yet", f"still to feed: {listed(run.pending_feeds)}")
    results = Results(context, args, fetches)
    try:
        outputs = run.step(feeds, fetches, context.start_clock(args.timeout))
    except Ruined:
        if run.session.link:  # on a server only this run is over
            context.workspace.partial_runs.pop(name, None)
        raise
    if run.finished and context.workspace.partial_runs.pop(name, None) is not None:
        run.close()
    return results.reply(outputs, {"outputs": outputs, "finished": run.finished})


def _status(context: Context, args: Args) -> Reply:
    context.workspace.settle()
    return _shown(dict([_find(context, args)] if args.name else context.workspace.partial_runs))


def _close(context: Context, args: Args) -> Reply:
    name, run = _find(context, args)
    context.workspace.partial_runs.pop(name, None)
    run.close()
    if run.busy:
        context.note("TensorFlow cannot cancel a partial run, so its last step goes on until `reset`")
    elif queues := [queue for queue, way in run.plan.queue_uses if way == "dequeue"]:
        context.note(
            f"TensorFlow cannot cancel a partial run: a dequeue from {listed(queues)} that it began still waits"
        )
    return Reply({"closed": name})


def _subcommand(name: str, summary: str, *rest: Any) -> Command:
    return Command(f"prun {name}", "Partial runs", summary, *rest)._replace(lasting="yes")


COMMAND = Command(
    "prun",
    "Partial runs",
    "Feed and fetch in steps, computing each node only once",
    details="""Execution starts at setup. Each feed is fed once and each fetch fetched once, and then the run is over.
    A mistake in a step costs nothing. An op that fails ruins TensorFlow's session: tfsh replaces it, keeps the
    variables, and names what else was lost.""",
    lasting="yes",
    subcommands=[
        _subcommand(
            "setup",
            "Declare the feeds, fetches and targets, and start",
            _setup,
            [Argument("FETCH|^OP", "step", "a fetch, or an op to run", "*", key="steps")],
            [
                Option("--feeds", "tensors", "what will be fed; default: the placeholders that are needed", "A,B"),
                Option("--fetches", "tensors", "what will be fetched; default: the model's outputs", "C,D"),
                TARGET,
                _NAME,
                SIG,
            ],
            ["prun setup --feeds a,b,c --fetches sum,product"],
        ),
        _subcommand(
            "step",
            "Give some feeds and take some fetches",
            _step,
            [Argument("FETCH|NAME=VALUE", "step", "with none, all that is ready is fetched", "*", key="steps")],
            [_NAME, TIMEOUT, *VALUES, *TENSORS],
            ["prun step a=1 b=2 sum"],
        ),
        _subcommand("status", "Show what is fed, pending, ready and waiting", _status, [], [_NAME], ["prun status"]),
        _subcommand("close", "Abandon a partial run", _close, [], [_NAME], ["prun close"]),
    ],
)
