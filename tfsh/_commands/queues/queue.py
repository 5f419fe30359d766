"""queue: make, list and close queues."""

from __future__ import annotations

from typing import Any

from tfsh._analysis.overview import queue_document
from tfsh._commands.kit.attrs import parse_shape
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.options import QUEUE
from tfsh._commands.kit.queues import lasting_queue
from tfsh._errors import InputError, TensorFlowError, counted, listed
from tfsh._graph import dtypes, protos
from tfsh._model.queues import QueueNode, conforming_nodes, describe_queue, queue_nodes
from tfsh._runtime.queues.local import Queue, is_shared, known_queues, open_queue, queue_named
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.traffic import traffic
from tfsh._views.queues import queues_view


def _document(queue: Queue) -> dict[str, Any]:
    size, closed = queue.state()
    runs = traffic(queue.session).active
    waiters = {way: queue.waiters[way] + runs[queue.node.name, way] for way in ("enqueue", "dequeue")}
    document = {**queue_document(queue.node), "size": size + queue.set_aside(), "closed": closed, "waiters": waiters}
    if is_shared(queue.session, queue.node):
        document.update(shared_name=queue.node.shared_name, device=queue.node.device or None)
        document.update({"node": None} if queue.node.alias else {})
    return document


def _summary(node: QueueNode) -> str:
    capacity = "no capacity limit" if node.capacity is None else f"capacity {node.capacity}"
    return f"{', '.join(map(str, node.components))}, {capacity}, shared name {node.shared_name}"


def _task_path(session: Session, device: str | None) -> str | None:
    from tfsh._library.remote.topology import parse_task, task_of

    if device is None or session.link is None:
        return None
    task = task_of(device) or parse_task(device)
    if task not in session.link.tasks:
        raise InputError(
            f"the cluster has no task {task}", f"its tasks: {listed(session.link.tasks)}", code="NOT_FOUND"
        )
    return task.path


def _publish(session: Session, number: int, node: protos.NodeDef) -> None:
    """Make the queue on the server, or agree with the one that is there. This pins `node` to the queue's task."""
    from tfsh._runtime.queues.directory import directory

    assert session.link is not None
    listing, home = directory(session), session.link.tasks[0].path
    existing = listing.definitions().get(number)
    node.device = node.device or (existing.device if existing else home)
    if session.options.clear_devices and node.device != home:
        raise InputError(f"--clear-devices would move queue {number} off {node.device}", "load the model without it")
    if existing is not None and describe_queue(existing)[1:] != describe_queue(node)[1:]:
        raise InputError(
            f"queue {number} exists already on {existing.device}: {_summary(describe_queue(existing))}",
            f"use it as it is, take another id, or: queue delete {number}",
            code="ALREADY_EXISTS",
        )
    try:
        open_queue(session, listing.attach(number, node)).state()
    except TensorFlowError as error:
        if error.code == "INVALID_ARGUMENT":
            error.hint = "--dtype, --shape and --capacity have to match those of the queue that has this name"
        raise
    listing.add(number, node)


def _new(context: Context, args: Args) -> Reply:
    dtype = dtypes.from_name(args.dtype)
    if dtype.kind == "opaque":
        raise InputError(f"{dtype} values cannot be enqueued")
    if max(abs(args.id), args.capacity or 0) >= 2**31:
        raise InputError("a queue's id and capacity are 32-bit integers")
    if any(args.id in queue.ids.values() for queue in queue_nodes(context.loaded.model.graph)):
        raise InputError(f"queue {args.id} exists already", "`queue list` shows the ids in use", code="ALREADY_EXISTS")
    spec = dtypes.Spec(dtype, None if args.shape is None else parse_shape(args.shape))
    connected = bool(context.options.connect)
    if args.name is not None and not args.shared:
        raise InputError(f"queue new does not take {args.name[:60]!r}", "a NAME goes with --shared")
    if args.name is not None and args.name[:1] in ("", "_"):
        raise InputError("a shared name cannot be empty or begin with _")
    if args.device is not None and not connected:
        raise InputError("--device picks a task of a cluster, and needs --connect")
    shared_name = (args.name or f"fifo_queue_{args.id}") if args.shared else ""
    nodes = conforming_nodes(args.id, spec, args.capacity, shared_name)
    nodes[0].device = _task_path(context.session(), args.device) or ""
    if is_shared(context.session(), describe_queue(nodes[0])):
        _publish(context.session(), args.id, nodes[0])
    elif context.runner.one_shot:
        raise InputError(
            f"queue {args.id} would vanish as soon as this process ends",
            "drop isolate_session_state from --config" if args.shared else "add --shared, and the server keeps it",
            code="FAILED_PRECONDITION",
        )
    elif args.shared and not connected:
        context.note("without --connect, no other client can reach a shared queue")
    context.workspace.add_nodes(nodes, context.cancel)
    return Reply(_document(queue_named(context.session(), str(args.id))))


def _list(context: Context, args: Args) -> Reply:
    workspace = context.workspace
    nodes = known_queues(context.session()) if workspace.options.connect else queue_nodes(workspace.model.graph)
    queues = [_document(open_queue(context.session(), node)) for node in nodes]
    return Reply({"queues": queues}, lambda screen: queues_view(queues, screen))


def _close(context: Context, args: Args) -> Reply:
    queue = lasting_queue(context, args.queue)
    queue.close()
    return Reply(_document(queue))


def _delete(context: Context, args: Args) -> Reply:
    from tfsh._runtime.queues.directory import directory
    from tfsh._runtime.queues.shared import SharedQueue

    queue = queue_named(context.session(), args.queue)
    label = queue.node.label
    if not isinstance(queue, SharedQueue) or not queue.node.op.endswith("V2"):
        raise InputError(
            f"queue {label} cannot be deleted: that is for shared queues on a server", "`reset` renews private queues"
        )
    size = _document(queue)["size"]
    if size and not args.force:
        raise InputError(
            f"queue {label} still holds {counted(size, 'element')}",
            "add --force to drop them",
            code="FAILED_PRECONDITION",
        )
    queue.destroy()
    listing = directory(queue.session)
    for number, node in listing.definitions().items():
        if str(number) == label and describe_queue(node).shared_name == queue.node.shared_name:
            listing.remove(number, node)
    return Reply({"deleted": label, "dropped": size})


COMMAND = Command(
    "queue",
    "Queues",
    "Make, list, close and delete queues",
    details="""A named-tensor queue N has the nodes arg_tensor_enqueue_N, fifo_queue_enqueue_N and
    fifo_queue_dequeue_N. Any other queue goes by the name of its node.""",
    subcommands=[
        Command(
            "queue new",
            "Queues",
            "Add a named-tensor queue to the graph",
            _new,
            [
                Argument("ID", "int", "its id"),
                Argument("NAME", "text", "its shared name, for other programs; default: fifo_queue_ID", "?"),
            ],
            [
                Option("--dtype", "dtype", "the dtype of its elements", "T", required=True),
                Option("--shape", "text", "their shape, such as [2,?]; default: any", "S"),
                Option("--capacity", "count", "the most elements that it holds; default: no limit", "N"),
                Option("--shared", "switch", "with --connect, keep it on the server for all clients"),
                Option("--device", "text", "the task that holds it; default: the one connected to", "JOB:INDEX"),
            ],
            ["queue new 5 --dtype string --capacity 10"],
            model="optional",
            lasting="local",
        ),
        Command(
            "queue list",
            "Queues",
            "Show each queue's elements, size, capacity and waiters",
            _list,
            examples=["queue list"],
            model="optional",
        ),
        Command(
            "queue close",
            "Queues",
            "Close a queue: waiting enqueues fail, and dequeues get what is left",
            _close,
            [QUEUE],
            examples=["queue close 5"],
            model="optional",
            lasting="local",
        ),
        Command(
            "queue delete",
            "Queues",
            "Remove a shared queue from its server, which frees its id and name",
            _delete,
            [QUEUE],
            [Option("--force", "switch", "even if it holds elements")],
            ["tfsh queue delete 5 --connect grpc://127.0.0.1:2222  # needs a server"],
            model="optional",
            lasting="local",
        ),
    ],
)
