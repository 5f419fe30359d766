"""Send requests from the parent process to the worker, which serves them in `_native/worker.py`.

Each request in flight has its own channel (a socket), taken from a pool. So requests run concurrently, and the thread
that asks reads its own answer, with no hand-over between threads to slow a small run down.
"""

from __future__ import annotations

import os
import select
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from tfsh import _channel
from tfsh._cancel import POLL_SECONDS, CancelToken
from tfsh._errors import Error, LibraryError
from tfsh._graph import dtypes
from tfsh._library import failures
from tfsh._library.builds import GET_LIBRARY_HINT, missing_library
from tfsh._library.log import WorkerLog
from tfsh._library.process import RUNTIMES, WorkerProcess, find_library
from tfsh._library.sandbox import WorkerSandbox

if TYPE_CHECKING:
    from typing_extensions import TypeVarTuple, Unpack

    from tfsh._values.tensor import Tensor

    Arguments = TypeVarTuple("Arguments")

Answer = TypeVar("Answer")
Request = Callable[..., object]

_transfer: Any = None  # the `transfer` module, imported on first use because it needs numpy


def require_library(wanted: str | None) -> str:
    """Return the path of libtensorflow, or raise an error that says how to get it."""
    library = find_library(wanted)
    if library is None:
        raise missing_library(wanted)
    return library


def numpy_storage() -> dict[int, str]:
    """Map each DataType enum to the name of its numpy dtype, for requests that make arrays in the worker."""
    return {dtype.enum: dtype.storage for dtype in dtypes.ALL if dtype.kind != "opaque"}


def _transfer_module() -> Any:
    global _transfer
    if _transfer is None:
        from tfsh._library import transfer

        _transfer = transfer
    return _transfer


class _RequestChannel:
    """A socket to the worker that carries one request at a time. It closes when it is garbage collected."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.poller = select.poll()
        self.poller.register(descriptor, select.POLLIN)

    def __del__(self, close: Any = os.close) -> None:
        close(self.descriptor)


class PendingCall:
    """A request whose answer has not been read yet. If it is dropped, the worker still finishes the work."""

    __slots__ = ("_channel", "_worker")

    def __init__(self, worker: WorkerClient, channel: _RequestChannel) -> None:
        self._worker = worker
        self._channel = channel

    def done(self, seconds: float = 0) -> bool:
        """Return whether the answer has arrived, waiting up to `seconds` for it."""
        return bool(self._channel.poller.poll(seconds * 1000))

    def spin_until(self, deadline: float) -> bool:
        """Busy-wait for the answer until `time.perf_counter()` reaches `deadline`. Return whether it arrived."""
        poll = self._channel.poller.poll
        while time.perf_counter() < deadline:
            if poll(0):
                return True
            os.sched_yield()
        return False

    def wait(self, cancel: CancelToken) -> None:
        """Wait for the answer. If `cancel` fires first, raise its reason and leave the request in flight."""
        while not self.done(POLL_SECONDS):
            cancel.check()

    def result(self) -> tuple[Any, list[Tensor]]:
        """Read the answer, and return its value and tensors or raise its error. Call this only once."""
        worker, descriptor = self._worker, self._channel.descriptor
        try:
            (kind, value), headers = _channel.receive(descriptor)
            tensors = _transfer_module().receive(descriptor, headers) if headers else []
        except (EOFError, OSError):
            raise worker._disconnection_error() from None
        if kind == "unloadable":
            worker.stop()
            raise LibraryError(f"cannot load {worker.library}: {value}", GET_LIBRARY_HINT, code="FAILED_PRECONDITION")
        worker._idle_channels.append(self._channel)
        if kind == "ok":
            return value, tensors
        if kind == "failed":
            raise failures.classify_status(*value)
        if kind == "lacking":
            message = f"this build of the library lacks {failures.missing_symbol(value)}, which this command needs"
            raise LibraryError(
                message, f"{worker.library}\nuse another build: {GET_LIBRARY_HINT}", code="UNIMPLEMENTED"
            )
        raise LibraryError(f"the worker failed: {value}", code="INTERNAL")


class WorkerClient:
    """The parent's handle on one worker process: it sends requests, and stops the process or notices its death."""

    def __init__(self, process: WorkerProcess) -> None:
        self.library = process.library
        self.log = WorkerLog(process.log)
        self.sandbox = WorkerSandbox(process)
        self.pid = process.pid
        self._process = process
        self._idle_channels: list[_RequestChannel] = []
        self._lock = threading.RLock()
        self._status: int | None = None
        self._stopped = False

    def start(self, request: Request, *arguments: object, tensors: Sequence[Tensor] | None = None) -> PendingCall:
        """Send a request without waiting. `request` is a function of `native`, whose last argument is any `tensors`."""
        headers, buffers = (None, []) if tensors is None else _transfer_module().describe(tensors)
        try:
            try:
                channel = self._idle_channels.pop()
            except IndexError:
                channel = _RequestChannel(self._process.new_channel())
            _channel.send(channel.descriptor, (request, arguments), headers)
            if buffers:
                _transfer.send_large(channel.descriptor, buffers)
        except OSError:
            raise self._disconnection_error() from None
        return PendingCall(self, channel)

    def fetch(
        self,
        request: Request,
        *arguments: object,
        tensors: Sequence[Tensor] | None = None,
        cancel: CancelToken | None = None,
    ) -> tuple[Any, list[Tensor]]:
        """Send a request, wait for it, and return the answer's value and tensors."""
        call = self.start(request, *arguments, tensors=tensors)
        if cancel is not None:
            call.wait(cancel)
        return call.result()

    def call(
        self,
        request: Callable[[Unpack[Arguments]], Answer],
        *arguments: Unpack[Arguments],
        cancel: CancelToken | None = None,
    ) -> Answer:
        """Send a request that neither takes nor returns tensors, wait for it, and return its value."""
        answer: Answer = self.fetch(request, *arguments, cancel=cancel)[0]
        return answer

    @property
    def alive(self) -> bool:
        """Whether the process is still running."""
        return not self._reap(os.WNOHANG)

    def _reap(self, options: int) -> bool:
        """Call waitpid with `options`, clean up if the process has ended, and return whether it has."""
        with self._lock:
            if self._status is None:
                try:
                    pid, status = os.waitpid(self.pid, options)
                except ChildProcessError:  # the host program reaps children itself
                    pid, status = self.pid, 0
                if pid:
                    self._status = os.waitstatus_to_exitcode(status)
                    self._process.control.close()
                    self.sandbox.remove_scratch_folder()
                    self._idle_channels.clear()
            return self._status is not None

    def stop(self) -> None:
        """Kill the process and wait for it to end."""
        with self._lock:
            if self.alive:
                self._stopped = True
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
                self._reap(0)

    def cause_of_death(self) -> str:
        """Describe how the process ended, as a phrase that follows 'the library'."""
        status = self._status or 0
        if self._stopped:
            return "was stopped"
        if status == -signal.SIGKILL:
            return "was killed (SIGKILL), perhaps for lack of memory"
        return f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"

    def _disconnection_error(self) -> Error:
        """Return the error for a broken channel, once the process has had a moment to end."""
        deadline = time.monotonic() + 3
        while self.alive:
            if time.monotonic() > deadline:
                return LibraryError(
                    "lost the connection to the library", "is the machine out of memory or of open files?"
                )
            time.sleep(0.005)
        words = "" if self._stopped else self.log.last_words()
        subject = self.library if self.library in RUNTIMES.values() else "the TensorFlow library"
        return LibraryError(
            f"{subject} {self.cause_of_death()}",
            f"its last words: {words}" if words else None,
            code="ABORTED",
        )
