"""List jobs, wait for them, cancel them and collect what they have left; and reset, which ends them all."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypedDict

from tfsh._errors import Error
from tfsh._runtime.client import Client
from tfsh._runtime.jobs import Job

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

_HANDING_OVER = threading.Lock()


class EndedDocument(TypedDict):
    job: int
    state: str
    runs: int


class JobDocument(EndedDocument):
    seconds: float
    command: str


class JobsDocument(TypedDict):
    jobs: list[JobDocument]


class QueuedDocument(TypedDict):
    finished: int
    outputs: dict[str, Tensor]


def list_all(client: Client) -> JobsDocument:
    documents: list[JobDocument] = [
        {"job": job.number, "state": job.state, "seconds": job.seconds, "runs": job.runs, "command": job.line}
        for job in client.workspace.jobs.all
    ]
    return {"jobs": documents}


def _collect(client: Client, job: Job, deliver: Callable[[object], None]) -> EndedDocument:
    """A result is dropped only once it is delivered, since it may hold the only copy of a queue's element."""
    with client.cancel.holding(_HANDING_OVER), client.cancel:
        job.recent.hand_over(client.recent)
        while job.results:
            result = job.results[0]
            if isinstance(result, str):
                client.note(result)
            else:
                deliver(result)
            job.results.popleft()
        client.workspace.jobs.forget(job)
    return {"job": job.number, "state": job.state, "runs": job.runs}


def wait(client: Client, job: Job, deliver: Callable[[object], None]) -> EndedDocument:
    """Wait for the job, deliver its results, and forget it. Its $_ and its notes become the client's."""
    try:
        job.wait(client.cancel)
    except Error as reason:
        reason.hint = f"job {job.number} goes on; `cancel {job.number}` ends it"
        raise
    return _collect(client, job, deliver)


def finish_queued(client: Client) -> QueuedDocument:
    """Wait for the work of `op --async` and `call --async`. The last one's results become $_."""
    from tfsh._runtime.eager.context import Eager

    done = client.workspace.part(Eager).wait(client.cancel)
    outputs: dict[str, Tensor] = dict(done[-1].results) if done else {}
    if outputs:
        client.recent.results = outputs
    return {"finished": len(done), "outputs": outputs}


def cancel(client: Client, job: Job, deliver: Callable[[object], None]) -> EndedDocument:
    """End the job as Ctrl-C would, and deliver the results that it has already."""
    job.cancel.interrupt()
    job.wait(client.cancel)
    document = _collect(client, job, deliver)
    if job.error is not None and (job.state == "failed" or job.error.hint):
        client.note(f"job {job.number}: {job.error.hint if job.state == 'cancelled' else job.error.message}")
    return document


def reset(client: Client, *, restart: bool = False) -> None:
    """Drop the session, with its jobs, partial runs and paused run. `restart` stops the library too."""
    if restart:
        client.workspace.restart()
    client.workspace.reset()
