"""dequeue: take elements from a queue."""

from __future__ import annotations

from tfsh._commands.kit.context import Context, Failed
from tfsh._commands.kit.declare import Args, Command, Option
from tfsh._commands.kit.options import QUEUE, TENSORS, TIMEOUT
from tfsh._commands.kit.results import Results
from tfsh._errors import InputError
from tfsh._runtime.queues.local import Queue
from tfsh._tasks.state import elements
from tfsh._tasks.state.queues import lasting_queue


def _names(queue: Queue, count: int) -> list[str]:
    parts = len(queue.node.components)
    stems = ["element"] if count == 1 else [f"element_{at}" for at in range(count)]
    return stems if parts == 1 else [f"{stem}_component_{part}" for stem in stems for part in range(parts)]


def _dequeue(context: Context, args: Args) -> None:
    if args.follow and args.output:
        raise InputError("--follow prints elements one by one, and cannot save them", "redirect its output instead")
    at_once = 1 if args.follow else args.count or 1
    elements.check_count(at_once)
    queue = lasting_queue(context, args.queue, "dequeue")
    names = _names(queue, at_once)
    results, status = Results(context, args, names), 0

    def deliver(document: elements.DequeuedDocument) -> None:
        nonlocal status
        tensors = [tensor for element in document["elements"] for tensor in element]
        reply = results.reply(dict(zip(names, tensors, strict=False)), document)
        context.emit(reply)
        status = reply.status

    if args.follow:
        elements.follow(context, queue, deliver, count=args.count, timeout=args.timeout, until=lambda: status != 0)
    else:
        elements.dequeue(context, queue, deliver, count=at_once, timeout=args.timeout)
    if status:
        raise Failed(status)


COMMAND = Command(
    "dequeue",
    "Queues",
    "Take elements from a queue (TF_DequeueNamedTensor)",
    _dequeue,
    [QUEUE],
    [
        Option("--count", "count", "how many: all of them or none, unless the queue is closed", "N", "-n"),
        Option("--follow", "switch", "print each element as it comes, until the queue closes; --timeout is for each"),
        TIMEOUT,
        *TENSORS,
    ],
    ["enqueue 0 1; enqueue 0 2", "dequeue 0 -n 2 --timeout 5"],
    "It waits while the queue is empty. A dequeue that times out, is interrupted or cannot print loses no element.",
    model="optional",
    lasting="local",
)
