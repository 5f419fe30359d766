"""Find the queue that a command is to change."""

from __future__ import annotations

from tfsh._commands.kit.context import Context
from tfsh._errors import InputError
from tfsh._runtime.queues.local import Queue, is_shared, queue_named


def lasting_queue(context: Context, word: str, way: str | None = None) -> Queue:
    """A one-shot is refused a queue that would vanish with it."""
    session = context.session()
    queue = queue_named(session, word, way)
    if context.runner.one_shot and not is_shared(session, queue.node):
        raise InputError(
            f"queue {queue.node.label} is private to this client, and would vanish as soon as this process ends",
            "give its node a shared_name, or make one that has: queue new ID --dtype T --shared\n"
            "or keep a session: tfsh -s NAME start MODEL --connect ...",
            code="FAILED_PRECONDITION",
        )
    return queue
