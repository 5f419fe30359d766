"""What a handler is given: the workspace, and the client that it is working for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol

from tfsh._cancel import Cancel
from tfsh._commands.kit.declare import Args, Reply
from tfsh._errors import InputError
from tfsh._model.model import Model
from tfsh._model.names import Names
from tfsh._paths import user_location
from tfsh._runtime.jobs import Job
from tfsh._runtime.workspace import Part, Workspace
from tfsh._views.terminal.console import Console

if TYPE_CHECKING:
    from tfsh._runtime.session.session import Session
    from tfsh._values.tensor import Tensor


class Exit(Exception):
    """Ends the script or the prompt. With `stop`, the named session too."""

    def __init__(self, status: int = 0, stop: bool = False) -> None:
        self.status = status
        self.stop = stop


class Failed(Exception):
    """A failure that has been reported already."""

    def __init__(self, status: int) -> None:
        self.status = status


class LastRun(Part):
    """What the latest run was fed, for `pt`."""

    path = ""  # of the model
    signature: str | None = None
    feeds: Mapping[str, Tensor] = {}


class Runner(Protocol):
    """The shell, as far as a command may use it."""

    one_shot: bool
    first_failure: int
    session_name: str | None

    def run_file(self, path: str, keep_going: bool) -> int: ...

    def present(self, context: Context, reply: Reply) -> None: ...

    def complete_for(self, shell: str, line: str) -> list[str]: ...


class Context:
    def __init__(
        self, workspace: Workspace, runner: Runner, console: Console, cwd: str, cancel: Cancel, json: bool
    ) -> None:
        self.workspace = workspace
        self.runner = runner
        self.console = console
        self.cwd = cwd  # empty when it is this process's own
        self.cancel = cancel
        self.json = json
        self.job: Job | None = None
        self.kept = False  # whether the job keeps its replies, rather than write them to a file or a pipe

    def path(self, path: str) -> str:
        return user_location(self.cwd, path)

    @property
    def model(self) -> Model:
        """The model, of which there must be one."""
        model = self.workspace.model
        if not (model.source.file or model.functions or model.extra):
            raise InputError("no model is loaded", "load one: load PATH", code="FAILED_PRECONDITION")
        return model

    def names(self, args: Args, *, running: bool = False) -> Names:
        self.model  # noqa: B018
        return self.workspace.names(getattr(args, "sig", None), running=running)

    def session(self) -> Session:
        if self.workspace.live_session is not None:
            return self.workspace.session(self.cancel)
        with self.progress("loading"):
            return self.workspace.session(self.cancel)

    def progress(self, label: str, total: int | None = None) -> AbstractContextManager[Callable[[], None]]:
        """Show that slow work goes on, on a terminal only. Call what it yields after each of `total` steps."""
        from tfsh._views.terminal.progress import progress

        return progress(self.console if self.job is None else None, label, total)

    def remember_feeds(self, names: Names, feeds: Mapping[str, Tensor]) -> None:
        if self.job is None and not self.runner.one_shot:
            last = self.workspace.part(LastRun)
            last.path, last.signature, last.feeds = (
                names.model.source.path,
                names.signature and names.signature.key,
                feeds,
            )

    def start_clock(self, args: Args) -> Cancel:
        """Start --timeout. Call it when loading is over."""
        self.cancel.limit(args.timeout)
        return self.cancel

    def emit(self, reply: Reply) -> None:
        """Deliver a reply now: for a stream of them, or where it matters that delivery succeeded."""
        if self.job is not None and self.kept:
            self.job.results.append(reply)
        else:
            self.runner.present(self, reply)

    def note(self, text: str) -> None:
        if self.job is None:
            self.console.note(text, self.json)
        else:
            self.job.results.append(text)
