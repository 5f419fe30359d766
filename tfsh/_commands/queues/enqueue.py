"""enqueue: put an element into a queue."""

from __future__ import annotations

from tfsh._commands.kit.attrs import split_items
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.options import QUEUE, TIMEOUT, VALUES
from tfsh._commands.kit.queues import lasting_queue
from tfsh._commands.kit.words import Values
from tfsh._errors import Error, InputError
from tfsh._graph.dtypes import STRING, Spec
from tfsh._runtime.queues.local import Element, Queue
from tfsh._values.cast import from_python
from tfsh._values.parse import Scope, parse_value
from tfsh._values.tensor import Tensor


def _is_text(spec: Spec) -> bool:
    return spec.dtype == STRING and not spec.shape


def _from_line(queue: Queue, line: str) -> Element | None:
    """Lines are data: text is taken as it is, and nothing may name a file or a stored value."""
    single = len(queue.specs) == 1
    if not (line.strip() or (single and _is_text(queue.specs[0]))):
        return None
    verbatim = single or "\t" in line

    def convert(word: str, spec: Spec, name: str) -> Tensor:
        if verbatim and _is_text(spec):
            return from_python(word.encode(errors="surrogateescape"), spec, name)
        return parse_value(word.strip(), spec, Scope(files=False), name)

    return queue.element([line] if single else line.split("\t") if verbatim else split_items(f"[{line}]"), convert)


def _enqueue(context: Context, args: Args) -> Reply:
    if args.lines and args.value:
        raise InputError("--lines takes its values from standard input, not from the command")
    queue, values = lasting_queue(context, args.queue, "enqueue"), Values(context, args)
    count = 0
    if not args.lines:
        queue.enqueue(queue.element(args.value, values.parse), context.start_clock(args.timeout))
        count = 1
    for number, line in enumerate(context.console.lines(context.cancel.check) if args.lines else (), 1):
        try:
            if (element := _from_line(queue, line)) is not None:
                queue.enqueue(element, context.start_clock(args.timeout))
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
