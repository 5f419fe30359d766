"""queue: make, list and close queues."""

from __future__ import annotations

from typing import Any

from tfsh._analysis.overview import queue_document
from tfsh._commands._attrs import parse_shape
from tfsh._commands._context import Context
from tfsh._commands._declare import Args, Argument, Command, Option, Reply
from tfsh._commands._options import QUEUE
from tfsh._errors import InputError
from tfsh._model import dtypes
from tfsh._model.queues import conforming_nodes, queue_nodes
from tfsh._runtime.queues import Queue, open_queue, queue_named
from tfsh._runtime.traffic import traffic
from tfsh._views.queues import queues_view


def _document(queue: Queue) -> dict[str, Any]:
    size, closed = queue.state()
    runs = traffic(queue.session).active
    waiters = {way: queue.waiters[way] + runs[queue.node.name, way] for way in ("enqueue", "dequeue")}
    return {**queue_document(queue.node), "size": size + len(queue.held), "closed": closed, "waiters": waiters}


def _new(context: Context, args: Args) -> Reply:
    dtype = dtypes.from_name(args.dtype)
    if dtype.kind == "opaque":
        raise InputError(f"{dtype} values cannot be enqueued")
    if max(abs(args.id), args.capacity or 0) >= 2**31:
        raise InputError("a queue's id and capacity are 32-bit integers")
    if any(args.id in queue.ids.values() for queue in queue_nodes(context.workspace.model.graph)):
        raise InputError(f"queue {args.id} exists already", "`queue list` shows the ids in use", code="ALREADY_EXISTS")
    spec = dtypes.Spec(dtype, None if args.shape is None else parse_shape(args.shape))
    context.workspace.add_nodes(conforming_nodes(args.id, spec, args.capacity), context.cancel)
    return Reply(_document(queue_named(context.session(), str(args.id))))


def _list(context: Context, args: Args) -> Reply:
    nodes = queue_nodes(context.workspace.model.graph)
    queues = [_document(open_queue(context.session(), node)) for node in nodes]
    return Reply({"queues": queues}, lambda screen: queues_view(queues, screen))


def _close(context: Context, args: Args) -> Reply:
    queue = queue_named(context.session(), args.queue)
    queue.close()
    return Reply(_document(queue))


COMMAND = Command(
    "queue",
    "Queues",
    "Make, list and close queues",
    details="""A named-tensor queue N has the nodes arg_tensor_enqueue_N, fifo_queue_enqueue_N and
    fifo_queue_dequeue_N. Any other queue goes by the name of its node.""",
    subcommands=[
        Command(
            "queue new",
            "Queues",
            "Add a named-tensor queue to the graph",
            _new,
            [Argument("ID", "int", "its id")],
            [
                Option("--dtype", "dtype", "the dtype of its elements", "T", required=True),
                Option("--shape", "text", "their shape, such as [2,?]; default: any", "S"),
                Option("--capacity", "count", "the most elements that it holds; default: no limit", "N"),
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
    ],
)
