"""enqueue: put an element into a queue."""

from __future__ import annotations

from tfsh._commands._attrs import split_items
from tfsh._commands._context import Context
from tfsh._commands._declare import Args, Argument, Command, Option, Reply
from tfsh._commands._feeds import Values
from tfsh._commands._options import QUEUE, TIMEOUT, VALUES
from tfsh._commands._queues import lasting_queue
from tfsh._errors import Error, InputError
from tfsh._runtime.queues import Element, Queue
from tfsh._values.cast import from_python


def _from_line(queue: Queue, line: str, values: Values) -> Element | None:
    """Lines are data: for a queue of strings each is taken as it is, and none may name a file."""
    first = queue.specs[0]
    if len(queue.specs) == 1 and first.dtype and first.dtype.kind == "string" and not first.shape:
        return [from_python(line.encode(errors="surrogateescape"), first)]
    if not line.strip():
        return None
    words = [line.strip()] if len(queue.specs) == 1 else line.split("\t") if "\t" in line else split_items(f"[{line}]")
    if any(word.startswith(("@", "$", "bytes(")) for word in words):
        raise InputError("a line holds a literal, and cannot name a file or a stored value")
    return queue.element(words, values.parse)


def _enqueue(context: Context, args: Args) -> Reply:
    if args.lines and args.value:
        raise InputError("--lines takes its values from standard input, not from the command")
    queue, values = lasting_queue(context, args.queue, "enqueue"), Values(context, args)
    count = 0
    if not args.lines:
        queue.enqueue(queue.element(args.value, values.parse), context.start_clock(args))
        count = 1
    for number, line in enumerate(context.console.lines(context.cancel.check) if args.lines else (), 1):
        try:
            if (element := _from_line(queue, line, values)) is not None:
                queue.enqueue(element, context.start_clock(args))
                context.cancel.limit(None)
                count += 1
        except Error as error:
            error.message = f"line {number}: {error.message} ({count:,} enqueued before it)"
            raise
    if args.close:
        queue.close()
    return Reply({"queue": queue.node.label, "enqueued": count})


COMMAND = Command(
    "enqueue",
    "Queues",
    "Put an element into a queue (TF_EnqueueNamedTensor)",
    _enqueue,
    [QUEUE, Argument("VALUE", "value", "a value for each component", "*")],
    [
        Option("--lines", "switch", "enqueue each line of standard input; tabs or commas separate components"),
        Option("--close", "switch", "close the queue afterwards"),
        TIMEOUT,
        *VALUES,
    ],
    ["enqueue 0 [1, 2, 3]"],
    "It waits while the queue is full. An enqueue that times out or is interrupted has not happened.",
    model="optional",
    lasting="local",
)
