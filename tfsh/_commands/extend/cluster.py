"""cluster: make the eager context a task of a cluster, and work with the other tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply, said
from tfsh._commands.kit.network import ALLOW_NETWORK, CLUSTER, TASK
from tfsh._commands.kit.options import TENSORS, TIMEOUT, VALUES
from tfsh._errors import InputError, listed
from tfsh._library.remote import reach, topology
from tfsh._library.remote.topology import Task, Tasks
from tfsh._notes import collecting
from tfsh._urls import with_urls
from tfsh._views.cluster import cluster_view

if TYPE_CHECKING:
    from tfsh._runtime.cluster.membership import Joined, Membership

_JOIN_TIMEOUT = TIMEOUT._replace(help="give up after this long (exit 124); default: 60", default=60.0)
_KEY = Argument("KEY", "text", "slashes make folders")


def _membership(context: Context) -> Membership:
    from tfsh._runtime.cluster.membership import Membership

    return context.workspace.part(Membership)


def _shown(tasks: Tasks, troubles: dict[Task, str], joined: Joined | None) -> Reply:
    data = {
        "task": joined and str(joined.own),
        "role": joined and ("peer" if joined.peer else "client"),
        "aborted": joined and joined.aborted,
        "tasks": [
            {"task": str(task), "address": str(address), "alive": task not in troubles, "problem": troubles.get(task)}
            for task, address in tasks.items()
        ],
    }
    return Reply(data, lambda screen: cluster_view(data, screen))


def _join(context: Context, args: Args) -> Reply:
    reach.require_consent(args.allow_network, "cluster join")
    tasks, own = topology.described(args.cluster, args.task, context.console.environment)
    if args.collective and own is None:
        raise InputError("a peer needs --task, to know which task it is", f"one of: {listed(tasks)}")
    with context.progress("joining"):
        joined = _membership(context).join(tasks, own, args.collective, context.start_clock(args.timeout))
    return _shown(joined.tasks, {}, joined)


def _update(context: Context, args: Args) -> Reply:
    tasks = None if args.cluster is None else topology.parse_cluster(args.cluster)
    joined = _membership(context).update(tasks, context.start_clock(args.timeout))
    return _shown(joined.tasks, {}, joined)


def _status(context: Context, args: Args) -> Reply:
    seconds, environment = min(args.timeout, 3600), context.console.environment
    joined = None if args.cluster is not None or context.runner.one_shot else _membership(context).current
    if joined is not None:
        tasks, troubles = joined.tasks, joined.troubles(seconds)
    elif args.cluster is not None or environment.get("TF_CONFIG") or context.runner.one_shot:
        tasks = topology.described(args.cluster, None, environment)[0]
        troubles = reach.troubles(tasks, seconds)
    else:
        tasks, troubles = {}, {}
    return _shown(tasks, troubles, joined)._replace(status=int(args.check and bool(troubles)))


def _leave(context: Context, args: Args) -> Reply:
    return Reply({"left": str(_membership(context).leave().own)})


def _allreduce(context: Context, args: Args) -> Reply:
    from tfsh._commands.kit.results import Results
    from tfsh._commands.kit.words import Values
    from tfsh._runtime.cluster.collectives import all_reduce
    from tfsh._runtime.eager.context import Eager

    joined, value = _membership(context).require("cluster allreduce"), Values(context, args).parse(args.value)
    results = Results(context, args, ["result"])
    reduced = all_reduce(context.workspace.part(Eager), joined, value, args.reduce, context.start_clock(args.timeout))
    return results.reply({"result": reduced})


def _abort(context: Context, args: Args) -> Reply:
    joined = _membership(context).require("cluster abort")
    joined.abort(args.reason or f"{joined.own} ran `cluster abort`")
    return Reply({"aborted": joined.aborted})


def _peer(context: Context, command: str, word: str, *more: str) -> Joined:
    if not word.strip("/") or "\0" in "".join([word, *more]):
        raise InputError(f"{command} takes text with no NUL, and a name or key cannot be empty")
    return _membership(context).require(command)


def _put(context: Context, args: Args) -> Reply:
    from tfsh._runtime.cluster import collectives

    joined = _peer(context, "cluster kv", args.key, args.value)
    collectives.put(joined, args.key, args.value, context.start_clock(args.timeout))
    return Reply({"put": args.key})


def _get(context: Context, args: Args) -> Reply:
    import base64

    from tfsh._runtime.cluster import collectives

    value = collectives.get(_peer(context, "cluster kv", args.key), args.key, context.start_clock(args.timeout))
    text = value.decode(errors="replace")
    shown = text if text.encode() == value else {"b64": base64.b64encode(value).decode()}
    return Reply({"key": args.key, "value": shown}, raw=lambda: [value])


def _delete(context: Context, args: Args) -> Reply:
    from tfsh._runtime.cluster import collectives

    collectives.delete(_peer(context, "cluster kv", args.key), args.key, context.start_clock(args.timeout))
    return Reply({"deleted": args.key})


def _barrier(context: Context, args: Args) -> Reply:
    from tfsh._runtime.cluster import collectives

    collectives.barrier(_peer(context, "cluster barrier", args.name), args.name, context.start_clock(args.timeout))
    return Reply({"passed": args.name})


def _restore(context: Context, args: Args) -> Reply:
    from tfsh._runtime.session.start import restore

    checkpoint = context.model.checkpoint
    if not context.options.connect:
        raise InputError("cluster restore needs --connect", "without a server, `reset` brings the saved values back")
    if checkpoint is None:
        raise InputError("the model has no saved values", "add --checkpoint PATH", code="NOT_FOUND")
    notes: list[str] = []
    with collecting(notes):
        session = context.session()
    notes += restore(session, context.cancel)
    context.workspace.note(*(note for note in dict.fromkeys(notes) if "cluster restore" not in note))
    data = {"restored": with_urls(checkpoint.prefix), "target": session.target}
    return said(data, [(f"restored {data['restored']} on {session.target}", "quiet")])


def _subcommand(
    name: str,
    summary: str,
    handler: Callable[[Context, Args], Reply] | None,
    example: str,
    arguments: Sequence[Argument] = (),
    options: Sequence[Option] = (),
    details: str = "",
) -> Command:
    examples = [f"cluster {name} {example}".strip() + "  # needs a cluster"] if handler else []
    return Command(f"cluster {name}", "Extend", summary, handler, arguments, options, examples, details, "none", "yes")


_SERVERS = "--cluster worker=127.0.0.1:2222,127.0.0.1:2223"

COMMAND = Command(
    "cluster",
    "Extend",
    "Join a cluster, check its tasks, and work across them",
    details="""As a client of `serve` tasks, a session runs ops on them: op ... --device /job:worker/task:1. With
    --collective it is one of several peers instead, which have collectives, a key-value store and barriers. Graphs
    need neither: they run with --connect.""",
    model="none",
    lasting="yes",
    subcommands=[
        _subcommand(
            "join",
            "Make the eager context a task of a cluster",
            _join,
            f"{_SERVERS} --allow-network",
            options=[
                CLUSTER,
                TASK._replace(help="which of the tasks this is; default: from $TF_CONFIG, else a new client:0"),
                Option("--collective", "switch", "join as a peer, and wait until every task has"),
                ALLOW_NETWORK,
                _JOIN_TIMEOUT,
            ],
            details="It opens a port, as `serve` does, until `cluster leave`.",
        ),
        _subcommand(
            "update",
            "Add, drop or replace servers, or take up those that have restarted",
            _update,
            "--cluster worker=127.0.0.1:2222",
            options=[CLUSTER._replace(help="the tasks from now on; default: the same ones"), _JOIN_TIMEOUT],
        ),
        _subcommand(
            "status",
            "Show which tasks are alive",
            _status,
            _SERVERS,
            options=[
                CLUSTER._replace(help="the tasks to check; default: those joined, else from $TF_CONFIG"),
                Option("--check", "switch", "exit 1 if a task is down"),
                TIMEOUT._replace(help="how long a task may take to answer; default: 5", default=reach.PATIENCE),
            ],
        )._replace(lasting="no"),
        _subcommand(
            "leave",
            "Leave the cluster and close the port",
            _leave,
            "",
            details="Only restarting the library closes the port, so this ends all that `reset --restart` does.",
        ),
        _subcommand(
            "allreduce",
            "Combine a value from every peer",
            _allreduce,
            "[1.0, 2.0] --reduce mean",
            [Argument("VALUE", "value", "this peer's part, with the same dtype and shape as the others'")],
            [
                Option(
                    "--reduce", "choice", "default: sum", default="sum", choices=("sum", "mean", "prod", "min", "max")
                ),
                TIMEOUT,
                *VALUES,
                *TENSORS,
            ],
            "Peers match all-reduces by their order. The other tasks' health is checked while it waits.",
        ),
        _subcommand(
            "abort",
            "Fail this peer's collectives, now and from now on",
            _abort,
            "'worker 2 is stuck'",
            [Argument("REASON", "text", "what their errors will say", "?")],
        ),
        _subcommand("kv", "Use the coordination service's key-value store", None, "")._replace(
            subcommands=[
                _subcommand(
                    "kv put",
                    "Give a new key its value",
                    _put,
                    "job/epoch 7",
                    [_KEY, Argument("VALUE", "text", "any text")],
                    [TIMEOUT],
                ),
                _subcommand(
                    "kv get", "Wait until a key has a value, and print it", _get, "job/epoch", [_KEY], [TIMEOUT]
                ),
                _subcommand("kv delete", "Delete a key, and all under KEY/", _delete, "job", [_KEY], [TIMEOUT]),
            ],
        ),
        _subcommand(
            "barrier",
            "Wait until every peer has reached this barrier",
            _barrier,
            "loaded --timeout 30",
            [Argument("NAME", "text", "the same on every peer; it may be used again")],
            [TIMEOUT],
        ),
        _subcommand(
            "restore",
            "Overwrite the server's variables with the model's saved values",
            _restore,
            "",
            details="--connect alone never does, since other clients share them.",
        )._replace(model="required", lasting="no"),
    ],
)
