"""Manage the worker process from the parent: start it on demand, notice when it dies, and start another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfsh._cancel import CancelToken
from tfsh._errors import InputError
from tfsh._graph import protos
from tfsh._locks import LockRank, OrderedLock
from tfsh._notes import note

if TYPE_CHECKING:
    from tfsh._library.plugin_files import LoadedPlugin
    from tfsh._library.process import WorkerProcess
    from tfsh._library.registry import OpRegistry
    from tfsh._library.worker_client import WorkerClient
    from tfsh._model.permissions import OpPermissions


def thread_counts(config: protos.ConfigProto) -> tuple[int, int]:
    """Return the intra-op and inter-op thread counts that `config` asks for."""
    return config.intra_op_parallelism_threads, config.inter_op_parallelism_threads


class WorkerHost(ABC):
    """The owner of one worker process at a time, and of the plugins that every worker must load.

    It is thread-safe. Its subclass `Workspace` adds the state that lives in the worker.
    """

    def __init__(self, library: str | None, verbose: bool, process: WorkerProcess | None) -> None:
        self.library = library
        self.verbose = verbose
        self.log_listeners: list[Callable[[str], None]] = []
        self.plugins: list[LoadedPlugin] = []  # loaded into every new worker
        self._process = process  # spawned early, so that the library loads while tfsh imports its modules
        self._worker: WorkerClient | None = None
        self._registry: OpRegistry | None = None
        self._threads: tuple[int, int] | None = None
        self._environment: dict[str, str] = {}  # what was added to that of the latest worker
        self._closed = False
        self._lock = OrderedLock(LockRank.HOST)

    @abstractmethod
    def _new_worker(self, cancel: CancelToken) -> WorkerClient:
        """Start a worker and load the plugins into it."""

    @property
    @abstractmethod
    def permissions(self) -> OpPermissions:
        """The files and network access that ops in a new worker are allowed."""

    @property
    @abstractmethod
    def environment(self) -> dict[str, str]:
        """The variables to add to a new worker's environment."""

    @abstractmethod
    def _library_started(self, worker: WorkerClient) -> None:
        """Set up a worker that has just been adopted."""

    @abstractmethod
    def _library_lost(self) -> list[str] | None:
        """Drop the state that lived in the dead worker. Return what the user lost, or None if it was not in use."""

    def note_lost(self, lost: list[str]) -> None:
        """Tell the user which state was lost, if any."""
        if lost:
            note(f"lost: {'; '.join(lost)}")

    @contextmanager
    def locked(self, cancel: CancelToken | None) -> Iterator[None]:
        """Keep other threads from starting or replacing the worker or the session during the block."""
        self._lock.acquire(cancel)
        try:
            yield
        finally:
            self._lock.release()

    def registry(self) -> OpRegistry:
        """Return the library's ops and kernels. Reading them starts a worker only if they are not cached on disk."""
        if self._registry is None:
            from tfsh._library.registry import OpRegistry
            from tfsh._library.worker_client import require_library

            library_path = None if self.plugins else require_library(self.library)
            self._registry = OpRegistry(lambda *request: self.worker().call(*request), library_path)
        return self._registry

    @property
    def live_worker(self) -> WorkerClient | None:
        """The running worker, or None. Unlike `worker`, this never starts one."""
        self.reap_dead_worker()
        return self._worker

    def worker(self, cancel: CancelToken | None = None) -> WorkerClient:
        """Return the running worker, starting one if there is none."""
        worker = self._worker
        if worker is not None and worker.alive:
            return worker
        with self.locked(cancel):
            worker = self.live_worker
            if worker is None:
                worker = self._new_worker(cancel or CancelToken())
                self.adopt(worker)
            return worker

    def spawn(self) -> WorkerClient:
        """Start a new worker without plugins. The caller must stop it or `adopt` it."""
        from tfsh._library.worker_client import require_library

        permissions = self.permissions
        self._environment = self.environment
        worker = self.spawn_for(require_library(self.library), permissions.local_paths, self._environment)
        worker.sandbox.allow_network("options", permissions.needs_sockets)
        return worker

    def spawn_for(self, library: str, writable: tuple[str, ...], settings: dict[str, str]) -> WorkerClient:
        """Start a worker as `WorkerProcess` does. The process that was spawned early serves, if it is the same."""
        from tfsh._library.process import WorkerProcess
        from tfsh._library.worker_client import WorkerClient

        with self._lock:
            if self._closed:
                raise InputError("the session is closed", code="FAILED_PRECONDITION")
            process, self._process = self._process, None
        if process and (process.library, process.writable, process.settings) != (library, writable, settings):
            WorkerClient(process).stop()
            process = None
        worker = WorkerClient(process or WorkerProcess(library, self.verbose, writable, settings))
        worker.log.listeners = self.log_listeners
        return worker

    def adopt(self, worker: WorkerClient) -> None:
        """Make `worker` the current worker. Call this with the lock held, when there is no other."""
        self._worker = worker
        self._library_started(worker)

    def set_plugins(self, plugins: list[LoadedPlugin]) -> None:
        """Record the loaded plugins.

        Call this with the lock held, when the worker has exactly these plugins or there is no worker.
        """
        self.plugins, self._registry = plugins, None

    def record_thread_pools(self, config: protos.ConfigProto) -> None:
        """Record the sizes of the worker's thread pools.

        Call this on opening a session or an eager context. The first one in a process fixes the sizes.
        """
        self._threads = self._threads or thread_counts(config)

    def restart(self, why: str | None = None) -> None:
        """Stop the worker. A new one starts when it is next needed. `why` replaces the usual note."""
        with self._lock:
            if self._worker is not None:
                self._worker.stop()
            self.reap_dead_worker(why)

    def reap_dead_worker(self, why: str | None = None) -> None:
        """If the worker has died, drop the state that lived in it and tell the user."""
        worker = self._worker
        if worker is None or worker.alive:
            return
        with self._lock:
            if self._worker is not worker:
                return
            self._worker = self._threads = None
            lost = self._library_lost()
            if lost is not None:
                note(why or f"the library {worker.cause_of_death()}; it restarts with the model and your stored values")
                self.note_lost(lost)

    def drain_log(self) -> None:
        """Pass everything that the worker has printed so far to the log listeners."""
        if self._worker is not None:
            self._worker.log.drain()

    def close(self) -> None:
        """Stop the worker for good, including one that was spawned early and never used."""
        self._closed = True
        if self._process is not None:
            from tfsh._library.worker_client import WorkerClient

            self._worker, self._process = WorkerClient(self._process), None
        if self._worker is not None:
            self._worker.stop()
