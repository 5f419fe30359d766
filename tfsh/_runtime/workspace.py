"""The state that commands share: the model, the worker, the session, stored values, partial runs and jobs."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from tfsh._cancel import CancelToken, current_token
from tfsh._errors import Error, InputError, StatusError, counted, listed
from tfsh._graph import protos
from tfsh._library.host import WorkerHost, thread_counts
from tfsh._model.model import Model, ModelSource
from tfsh._model.moving_averages import require_averages
from tfsh._model.names import resolver_for
from tfsh._model.options import LoadOptions
from tfsh._model.permissions import OpPermissions
from tfsh._model.read.checkpoint import ARCHIVE_EXTENSIONS
from tfsh._model.read.disk import LOCAL, ModelFileSystem
from tfsh._model.reader import load_library, load_model
from tfsh._notes import discard, note, notes_to
from tfsh._runtime.jobs import JobTable
from tfsh._runtime.loaded import LoadedModel
from tfsh._runtime.recent import RecentResults
from tfsh._urls import copies_as_urls, errors_with_urls, is_url

if TYPE_CHECKING:
    from tfsh._library.plugin_files import LoadedPlugin
    from tfsh._library.process import WorkerProcess
    from tfsh._library.worker_client import WorkerClient
    from tfsh._runtime.files import LocalCopies, RemoteFiles
    from tfsh._runtime.session.partial import SessionPartialRun
    from tfsh._runtime.session.session import GraphSession
    from tfsh._values.tensor import Tensor


class WorkspaceExtension:
    """A base class for state that a feature keeps in the workspace; see `Workspace.extension`."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def library_started(self, worker: WorkerClient) -> None:
        """Called when a new worker has started, before it has a session."""

    def library_lost(self) -> list[str]:
        """Called when the worker is gone. Drop what lived in it, and return what the user has lost."""
        return []

    def session_lost(self) -> list[str]:
        """Called before the session is closed or replaced. End what runs in it, and return what is lost."""
        return []

    @property
    def holds_session(self) -> bool:
        """Whether it keeps state in the session between commands, so the session must not be recycled."""
        return False

    def devices_added(self) -> None:
        """Called when a plugin has added devices, which only a new session or eager context will see."""

    def close(self) -> None:
        """Called when the workspace closes."""


_Extension = TypeVar("_Extension", bound=WorkspaceExtension)


class Workspace(WorkerHost):
    """One loaded model, the worker and session that run it, and the user's stored values and jobs.

    It is thread-safe. The worker and the session start when they are first needed, and again after they are lost.
    """

    def __init__(self, library: str | None = None, verbose: bool = False, process: WorkerProcess | None = None) -> None:
        super().__init__(library, verbose, process)
        self.loaded = LoadedModel(Model(), LoadOptions(), self.registry)
        self.stored: dict[str, Tensor] = {}
        self.recent = RecentResults()  # shared by the clients in the foreground
        self.partial_runs: dict[str, SessionPartialRun] = {}
        self.paused_at: str | None = None  # where the debugger's run is, in a few words
        self.jobs = JobTable()
        self._session: GraphSession | None = None
        self._extensions: dict[type[WorkspaceExtension], Any] = {}
        self._copies: LocalCopies | None = None  # of files at URLs
        self._copies_lock = threading.Lock()
        self._resets = 0
        self._commands: list[None] = []  # one entry per running command; append and pop need no lock

    def extension(self, kind: type[_Extension]) -> _Extension:
        """Return the workspace's single instance of `kind`, creating it on first use."""
        extensions: dict[type[WorkspaceExtension], _Extension] = self._extensions
        return extensions[kind] if kind in extensions else extensions.setdefault(kind, kind(self))

    @property
    def model(self) -> Model:
        """The most recently loaded model. A task uses `Client.model` instead, which cannot change under it."""
        return self.loaded.model

    @property
    def options(self) -> LoadOptions:
        """The options of the most recent load."""
        return self.loaded.options

    @property
    def permissions(self) -> OpPermissions:
        return self.options.permissions

    @property
    def environment(self) -> dict[str, str]:
        return self.options.environment

    def load(self, path: str | None, options: LoadOptions, cancel: CancelToken | None = None) -> LoadedModel:
        """Replace the model. If it cannot be read, the old one stays. Plugins stay either way."""
        cancel = cancel or CancelToken()
        if options.connect is not None:
            from tfsh._library.remote.topology import parse_target

            parse_target(options.connect)
        options.config_proto()  # raises if --config is invalid
        if options.plugins:
            from tfsh._library.plugin_loading import require_plugins

            require_plugins(self, options.plugins, cancel)
        with self.disk_for([path, options.checkpoint, *options.functions], cancel, keep=True) as disk:
            model = Model() if path is None else _read_model(path, options, disk)
            if model.source.is_converted:
                options.refuse_for_converted(model.source.path)
            for library in options.functions:
                model.add_library(load_library(library, disk))
            note(*map(copies_as_urls, model.notes))
            resolver_for(model, options.sig)  # raises if there is no such signature
            with self.locked(cancel):
                self.reset()
                self.loaded = LoadedModel(model, self._with_plugins(options), self.registry)
                self._apply_worker_options()
                return self.loaded

    def _apply_worker_options(self) -> None:
        """Apply the latest options to the running worker. Other writable paths or oneDNN need a new one."""
        worker, permissions = self.live_worker, self.permissions
        if worker is None:
            return
        if worker.sandbox.writable != permissions.local_paths:
            self.restart("the library was restarted to apply --allow-write")
        elif self._environment != self.environment:
            self.restart("the library was restarted to apply --optimize")
        else:
            worker.sandbox.allow_network("options", permissions.needs_sockets)

    def load_tensors(self, path: str, options: LoadOptions) -> None:
        """Let a file of tensors stand in for the model, for `diff` alone. `options` are for its other model."""
        self.loaded = LoadedModel(Model(ModelSource(path, path, "tensors")), options, self.registry)

    def sibling(self, model: Model, options: LoadOptions, library: str | None = None) -> Workspace:
        """Return a second workspace with the same plugins and stored values, and its own worker. Close it after use."""
        options.config_proto()  # raises if --config is invalid
        other = Workspace(library or self.library, self.verbose)
        other.loaded = LoadedModel(model, options, other.registry)
        other.stored, other.log_listeners = self.stored, self.log_listeners
        if library is None:  # another build has to try each plugin for itself, which `load` does
            other.plugins = list(self.plugins)
        if library is None and not model.source.is_converted:
            with self._lock:  # a process that was spawned early, and is not in use yet
                other._process, self._process = self._process, None
        return other

    def _with_plugins(self, options: LoadOptions) -> LoadOptions:
        """Add the loaded plugins to `options`, so that they are enough to load the model in another workspace."""
        return options._replace(plugins=tuple(plugin.files.path for plugin in self.plugins))

    def disk_for(
        self, paths: Sequence[str | None], cancel: CancelToken, *, keep: bool = False
    ) -> AbstractContextManager[ModelFileSystem]:
        """Return a context manager for a `ModelFileSystem` that can read all of `paths`, downloading any URLs."""
        if not any(path and is_url(path) for path in paths):
            return nullcontext(LOCAL)
        from tfsh._runtime.model_copies import downloading_disk

        return downloading_disk(self.files(cancel), keep=keep)

    def files(self, cancel: CancelToken) -> RemoteFiles:
        """Return access to files at URLs, for one command."""
        from tfsh._runtime.files import LocalCopies, RemoteFiles

        with self._copies_lock:
            self._copies = self._copies or LocalCopies()
        return RemoteFiles(self, self.options, self._copies, cancel)

    def add_library(self, library: protos.FunctionDefLibrary) -> None:
        """Add a library of functions to the model."""
        self.model.add_library(library)
        self.loaded.forget_names()

    def add_nodes(self, nodes: Sequence[protos.NodeDef], cancel: CancelToken) -> None:
        """Make `nodes` part of the model, for this session and any later one."""
        with self.locked(cancel):
            if taken := [node.name for node in nodes if node.name in self.model.graph.nodes]:
                raise InputError(f"the graph already has {listed(taken)}", code="ALREADY_EXISTS")
            self.session(cancel).extend(nodes)
            self.model.add_nodes(nodes)
            self.loaded.forget_names()

    def set_plugins(self, plugins: list[LoadedPlugin]) -> None:
        """Record the loaded plugins. If they add devices, reset the session unless that would lose state."""
        devices = {each for plugin in self.plugins for each in plugin.devices}
        super().set_plugins(plugins)
        self.loaded.options = self._with_plugins(self.options)
        self.loaded.forget_names()
        if not devices.issuperset(each for plugin in plugins for each in plugin.devices):
            for extension in list(self._extensions.values()):
                extension.devices_added()
            session = self._session
            if session is not None and (_state_at_risk(session) or self._session_is_held or self.jobs.running):
                note("the session keeps the devices that it began with; `reset` makes a new one")
            else:
                self.reset()

    @property
    def live_session(self) -> GraphSession | None:
        """The open session, or None. Unlike `session`, this never opens one."""
        return self._session

    def session(
        self, cancel: CancelToken, loaded: LoadedModel | None = None, *, inspect_only: bool = False
    ) -> GraphSession:
        """Return the session of `loaded`, which is by default the latest load, and open it if need be.

        It is an error if loading the model needs an op that is not permitted. With `inspect_only`, the model is loaded
        without that op instead.
        """
        session, model = self._session, (loaded or self.loaded).model
        if session is not None and session.model is model and session.worker.alive and not session.disconnected:
            if not inspect_only:
                session.policy.check_load()
            self._recover_if_unusable(session, cancel)
            return session
        if model.source.is_converted:
            raise model.source.needs_tensorflow_error()
        with self.locked(cancel):
            if loaded not in (None, self.loaded):
                raise StatusError(
                    "another client loaded a model while this command ran", "run it again", code="ABORTED"
                )
            self.reap_dead_worker()
            if self._session is None:
                self._session = self._open(cancel, inspect_only)
            elif self._session.disconnected:
                self._reconnect(self._session, cancel)
            if not inspect_only:
                self._session.policy.check_load()
            return self._session

    def _reconnect(self, session: GraphSession, cancel: CancelToken) -> None:
        from tfsh._runtime.session.start import initialise_session

        self.note_lost(self._end_runs())
        notes = session.reconnect(cancel, lambda: initialise_session(session, cancel, restored=False))
        note(f"connected to {session.target} again", *notes)

    def _open(self, cancel: CancelToken, inspect_only: bool) -> GraphSession:
        from tfsh._runtime.session.session import GraphSession
        from tfsh._runtime.session.start import initialise_session

        threads = thread_counts(self.options.config_proto())
        if self._threads not in (None, threads):  # a process's thread pools are sized by its first session
            self.restart()
        worker = self.worker(cancel)
        self._threads = threads
        session = GraphSession(worker, self.model, self.options, self.registry, cancel, inspect_only=inspect_only)
        try:
            if self.model.added_nodes:
                session.extend(self.model.added_nodes)
            with errors_with_urls():
                note(*map(copies_as_urls, initialise_session(session, cancel, restored=session.by_c_loader)))
        except BaseException:
            session.close()
            raise
        return session

    @contextmanager
    def command(self) -> Iterator[None]:
        """Wrap one command: recycle an overgrown session before it, and recover an unusable session if it fails."""
        self._commands.append(None)
        resets = self._resets
        if self._worker is not None and len(self._commands) == 1:
            self._worker.sandbox.take_denied_socket()  # an earlier denial is not the cause of this command's failure
        try:
            session = self._session
            if session is not None and len(self._commands) == 1 and session.needs_recycling:
                self._recycle(session)
            yield
        except StatusError as error:
            if error.code == "CANCELLED" and self._resets != resets:
                error.hint = "another client ran `reset` or `load` meanwhile"
            if (session := self._session) is not None:
                self._recover_if_unusable(session, CancelToken())
            raise
        finally:
            self._commands.pop()

    def _recover_if_unusable(self, session: GraphSession, cancel: CancelToken) -> None:
        """Replace the TF_Session if a failed partial run has made it unusable."""
        if session.health_check is None or session.health_check(cancel):
            return
        from tfsh._runtime.recovery import recover_session

        with self._lock:
            if session is not self._session or session.health_check(cancel):  # another client came first
                return
            ended = self._end_runs()
            kept, lost = recover_session(session)
        outcome = "variables kept their values" if kept else "it starts afresh"
        note(f"a partial run failed, which makes TensorFlow's session unusable; it was replaced, and {outcome}")
        self.note_lost(ended + lost)

    @property
    def _session_is_held(self) -> bool:
        """Whether a partial run or an extension keeps state in the session between commands."""
        return bool(self.partial_runs) or any(extension.holds_session for extension in list(self._extensions.values()))

    def _recycle(self, old: GraphSession) -> None:
        """Replace the session with a new one to free its memory, if no state would be lost and it is not in use."""
        from tfsh._runtime import recycling

        with self._lock:
            if old is not self._session or self._session_is_held or not old.worker.alive:
                return
            self._session = None  # a command that begins from now on waits for the lock
            try:
                if len(self._commands) > 1:
                    return
                old.reset_counters()
                if (why := recycling.why_not_recyclable(old)) is not None:
                    advice = "`reset` frees it, but puts variables and queues back as they were loaded"
                    note(f"the session holds memory for each distinct run, and cannot free it because {why}; {advice}")
                    return
                self._session = self._replacement(old)
            finally:
                self._session = self._session or old

    def _replacement(self, old: GraphSession) -> GraphSession | None:
        """Open a new session with the variables of `old`, and close `old`. On failure, return None and keep `old`."""
        from tfsh._runtime.recycling import carry_variables

        new = None
        try:
            with notes_to(discard):  # the user saw these notes when the model was first loaded
                new = self._open(
                    current_token.get() or CancelToken(), inspect_only=True
                )  # permissions are checked on use
            carry_variables(old, new)
        except Error:
            if new is not None:
                new.close()
            return None
        old.close()
        return new

    def _end_runs(self) -> list[str]:
        """End the runs that stay open between commands, and return a description of each loss."""
        names = list(self.partial_runs)
        for name in names:
            if (run := self.partial_runs.pop(name, None)) is not None:
                run.close(ended=True)
        lost = [f"{counted(len(names), 'partial run')} ({listed(names, 20)})"] if names else []
        for extension in list(self._extensions.values()):
            lost += extension.session_lost()
        return lost

    def reset(self) -> None:
        """Drop the session, with its variables, queues and partial runs. Stored values stay."""
        with self._lock:
            self._resets += 1
            self.loaded.assigned.clear()
            for job in self.jobs.running:
                job.cancel.interrupt()
            self._end_runs()
            session, self._session = self._session, None
            if session is not None and session.worker.alive:
                session.close()

    def _new_worker(self, cancel: CancelToken) -> WorkerClient:
        if not self.plugins:
            return self.spawn()
        from tfsh._library.plugin_loading import restore_plugins

        return restore_plugins(self, cancel)

    def _library_started(self, worker: WorkerClient) -> None:
        for extension in list(self._extensions.values()):
            extension.library_started(worker)

    def _library_lost(self) -> list[str] | None:
        session, self._session = self._session, None
        lost = _state_at_risk(session) + self._end_runs()
        lost += [each for extension in list(self._extensions.values()) for each in extension.library_lost()]
        return lost if lost or session is not None else None

    def close(self) -> None:
        """Interrupt the jobs, stop the worker and delete the temporary files."""
        self._closed = True
        for job in self.jobs.running:
            job.cancel.interrupt()
        session = self._session
        if session is not None and session.target and session.worker.alive:
            session.close()  # a server would keep it for ever
        super().close()
        for extension in list(self._extensions.values()):
            extension.close()
        if self._copies is not None:
            self._copies.close()


def _read_model(path: str, options: LoadOptions, disk: ModelFileSystem) -> Model:
    """Read a model with the weights that the options ask for."""
    if options.checkpoint is not None and options.checkpoint.lower().endswith(ARCHIVE_EXTENSIONS):
        from tfsh._formats.weights.archive import WeightsArchive

        model = load_model(path, options.tags, WeightsArchive(options.checkpoint, disk), disk)
    else:
        model = load_model(path, options.tags, options.checkpoint, disk)
    if options.moving_averages:
        require_averages(model)
    return model


def _state_at_risk(session: GraphSession | None) -> list[str]:
    """Describe the state that the user would lose with `session`."""
    from tfsh._model.queues import queue_nodes
    from tfsh._model.state import variables

    if session is None or not session.used:
        return []
    model = session.model
    tables = [name for name, op in model.graph.ops.items() if "HashTable" in op]
    kinds = (
        ("changes to variables", list(variables(model))),
        ("the contents of queues", [queue.label for queue in queue_nodes(model.graph)]),
        ("changes to tables", tables),
    )
    return [f"{what} ({listed(names, 4)})" for what, names in kinds if names]
