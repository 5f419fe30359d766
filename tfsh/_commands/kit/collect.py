"""Hand over what a job has left."""

from __future__ import annotations

import threading

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Reply
from tfsh._runtime.jobs import Job

_HANDING_OVER = threading.Lock()


def collect(context: Context, job: Job) -> tuple[int, int]:
    """Show an ended job's replies and forget it. Returns how many there were, and its status.

    A reply is dropped only once it is written, since it may hold the only copy of a queue's element.
    """
    count = 0
    with context.cancel.holding(_HANDING_OVER), context.cancel:
        job.recent.hand_over(context.recent)
        while job.results:
            result = job.results[0]
            if isinstance(result, Reply):
                context.emit(result)
                count += 1
            else:
                context.note(str(result))
            job.results.popleft()
        context.workspace.jobs.forget(job)
    return count, job.status
