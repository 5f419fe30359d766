"""dequeue: take elements from a queue."""

from __future__ import annotations

from tfsh._commands.kit.context import Context, Failed
from tfsh._commands.kit.declare import Args, Command, Option
from tfsh._commands.kit.options import QUEUE, TENSORS, TIMEOUT
from tfsh._commands.kit.queues import lasting_queue
from tfsh._commands.kit.results import Results
from tfsh._errors import InputError, TensorFlowError, TimedOut, counted
from tfsh._runtime.queues.local import Queue

_MOST = 1_000_000


def _names(queue: Queue, count: int) -> list[str]:
    parts = len(queue.node.components)
    stems = ["element"] if count == 1 else [f"element_{at}" for at in range(count)]
    return stems if parts == 1 else [f"{stem}_component_{part}" for stem in stems for part in range(parts)]


def _deliver(context: Context, args: Args, queue: Queue, count: int) -> int:
    """How many elements were delivered. They leave the queue only once they are written."""
    results = Results(context, args, _names(queue, count))
    try:
        with queue.dequeue(count, context.start_clock(args.timeout)) as elements:
            if not elements:
                return 0
            tensors = dict(zip(_names(queue, count), (each for element in elements for each in element), strict=False))
            reply = results.reply(tensors, {"elements": elements})
            context.emit(reply)
    except TimedOut as error:
        lack = f"queue {queue.node.label} had {'too few elements' if count > 1 else 'no element'} to give"
        error.hint = "none was taken" if error.hint else f"{lack}; none was taken"
        if queue.node.reserve:
            error.hint += f"\nit keeps {queue.node.reserve:,} back (min_after_dequeue) until it is closed"
        raise
    except TensorFlowError:
        if (
            queue.session.cut_off and 0 < len(queue.held) < count
        ):  # they cannot go back, and a one-shot cannot keep them
            context.note(f"the server was lost after {counted(len(queue.held), 'element')}")
            _deliver(context, Args(**{**vars(args), "expect": []}), queue, len(queue.held))
        raise
    if reply.status:
        raise Failed(reply.status)
    return len(elements)


def _dequeue(context: Context, args: Args) -> None:
    if args.follow and args.output:
        raise InputError("--follow prints elements one by one, and cannot save them", "redirect its output instead")
    if (args.count or 1) > _MOST and not args.follow:
        raise InputError(f"-n is at most {_MOST:,}", "stream more with --follow")
    queue = lasting_queue(context, args.queue, "dequeue")
    if args.follow:
        taken = 0
        while taken != args.count and _deliver(context, args, queue, 1):
            taken += 1
        return
    taken = _deliver(context, args, queue, args.count or 1)
    if not taken:
        raise queue.exhausted()
    if taken < (args.count or 1):
        context.note(f"queue {queue.node.label} is closed, and had only {counted(taken, 'element')} left")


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
