"""The Python API: the commands' own runtime, with arrays in place of words."""

from __future__ import annotations

import os
import signal
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from tfsh import _notes
from tfsh._analysis.overview import overview
from tfsh._cancel import Cancel
from tfsh._errors import InputError, Interrupted, TensorFlowError
from tfsh._graph.attrs import make_attr
from tfsh._graph.dtypes import from_name
from tfsh._graph.functions import find_function
from tfsh._model.options import LoadOptions
from tfsh._runtime.queues.local import queue_named
from tfsh._runtime.session import call as calls
from tfsh._runtime.session import partial as partial_runs
from tfsh._runtime.session.plan import plan
from tfsh._runtime.workspace import Workspace
from tfsh._values.cast import from_python
from tfsh._values.tensor import Array, Tensor

_Path = str | os.PathLike[str]
_Names = str | Sequence[str] | None
_T = TypeVar("_T")


def open(
    path: _Path,
    *,
    tags: _Names = None,
    sig: str | None = None,
    checkpoint: _Path | None = None,
    init: bool = False,
    soft_placement: bool = False,
    clear_devices: bool = False,
    config: str | None = None,
    threads: int | None = None,
    functions: _Path | Sequence[_Path] = (),
    plugin: _Path | Sequence[_Path] = (),
    connect: str | None = None,
    lib: _Path | None = None,
) -> Session:
    """Read a model. The keywords are the command line's load options. The library starts when it is first needed."""
    options = LoadOptions(
        tags=tags.split(",") if isinstance(tags, str) else tags,
        sig=sig,
        checkpoint=None if checkpoint is None else _absolute(checkpoint),
        init=init,
        soft_placement=soft_placement,
        clear_devices=clear_devices,
        config=config,
        threads=threads,
        functions=tuple(map(_absolute, _several(functions))),
        plugins=tuple(_absolute(each) if os.path.isfile(each) else os.fspath(each) for each in _several(plugin)),
        connect=connect,
    )
    workspace = Workspace(None if lib is None else _absolute(lib))
    session = Session(workspace)
    try:
        workspace.load(_absolute(path), options)
    except BaseException:
        session.close()
        raise
    return session


def _absolute(path: _Path) -> str:
    """The program may change its folder before the library starts."""
    return os.fspath(path) if "://" in os.fspath(path) else os.path.abspath(path)


def _several(paths: _Path | Sequence[_Path]) -> Sequence[_Path]:
    return [paths] if isinstance(paths, (str, os.PathLike)) else paths


def _names(names: _Names) -> Sequence[str]:
    return () if names is None else (names,) if isinstance(names, str) else names


def _arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.array for name, tensor in tensors.items()}


@contextmanager
def _losing_nothing(cancel: Cancel) -> Iterator[None]:
    """Have Ctrl-C raise KeyboardInterrupt only where no element or result is in flight."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: cancel.interrupt())
    try:
        yield
    except Interrupted:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class Session:
    """An open model, from `tfsh.open`. Any number of threads may use it at once.

    A value is a numpy array, anything with `__dlpack__`, or plain numbers, strings and lists of them.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._close = weakref.finalize(self, workspace.close)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the library. Calls that other threads are in end with an error."""
        self._close()

    def _do(self, work: Callable[[], _T]) -> _T:
        workspace = self._workspace
        notes: list[str] = []
        token = _notes.pending.set(notes)
        try:
            return workspace.guarded(work)
        except TensorFlowError:
            workspace.settle()
            raise
        finally:
            _notes.pending.reset(token)
            if (notes or workspace.news) and self._close.alive:
                for note in [*workspace.take_news(), *notes]:
                    warnings.warn(note, RuntimeWarning, stacklevel=3)

    def info(self, *, sig: str | None = None) -> dict[str, Any]:
        """The document of `tfsh info --json`, without its `run` line."""
        return overview(self._workspace.loaded.names(sig))

    def run(
        self,
        fetches: _Names = None,
        feeds: Mapping[str, object] | None = None,
        *,
        targets: _Names = None,
        sig: str | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """Results by name. With no fetch or target, the model's outputs."""
        if isinstance(fetches, Mapping):
            raise InputError("the first argument of run is what to fetch", "write run(feeds={...})")
        workspace, given = self._workspace, feeds or {}

        def work() -> dict[str, Tensor]:
            cancel = Cancel()
            names = workspace.loaded.names(sig, running=True)
            checked = plan(workspace.session(cancel), names, _names(fetches), tuple(given), _names(targets))
            values = {name: from_python(value, checked.feed_specs[name], name) for name, value in given.items()}
            cancel.limit(timeout)
            return checked.run(values, cancel)

        return _arrays(self._do(work))

    def call(
        self,
        function: str,
        arguments: Sequence[object] | Mapping[str, object] = (),
        *,
        attrs: Mapping[str, object] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """Call a function with arguments in order or by name. A type attribute is given by its dtype's name."""
        model = self._workspace.model
        signature = find_function(function, model.functions).signature
        lists = {arg.name for arg in signature.input_arg if arg.number_attr or arg.type_list_attr}
        names = [arg.name for arg in signature.input_arg]
        named = arguments.items() if isinstance(arguments, Mapping) else zip([*names, None], arguments, strict=False)
        given = [
            (name, partial(from_python, each))
            for name, value in named
            for each in (value if name in lists and isinstance(value, (list, tuple)) else [value])
        ]
        kinds = {each.name: each.type for each in signature.attr}
        settled = {key: make_attr(_attribute(kinds.get(key, ""), value)) for key, value in (attrs or {}).items()}
        bound = calls.bind(model, signature.name, given, settled)

        def work() -> dict[str, Tensor]:
            return calls.call(self._workspace.session(Cancel()), bound, Cancel(timeout))

        return _arrays(self._do(work))

    def partial_run(
        self, fetches: _Names = None, feeds: _Names = None, *, targets: _Names = None, sig: str | None = None
    ) -> PartialRun:
        """Declare what will be fetched and fed, and start. By default, the outputs and the inputs that they need."""
        workspace = self._workspace

        def work() -> partial_runs.PartialRun:
            session, names = workspace.session(Cancel()), workspace.loaded.names(sig, running=True)
            fed = None if feeds is None else _names(feeds)
            return partial_runs.PartialRun(session, names, _names(fetches), fed, _names(targets))

        return PartialRun(self, self._do(work))

    def enqueue(self, queue: int | str, *values: object, timeout: float | None = None) -> None:
        """Put one element, a value for each component, into a queue. If this raises, it has not happened."""

        def work() -> None:
            found = queue_named(self._workspace.session(Cancel()), str(queue), "enqueue")
            element = found.element(values, from_python)
            with _losing_nothing(cancel := Cancel(timeout)):
                found.enqueue(element, cancel)

        self._do(work)

    def dequeue(self, queue: int | str, *, timeout: float | None = None) -> Any:
        """The next element: an array, or a tuple of them if it has several components. If this raises, none is lost."""

        def work() -> list[Tensor]:
            found = queue_named(self._workspace.session(Cancel()), str(queue), "dequeue")
            with _losing_nothing(cancel := Cancel(timeout)), found.dequeue(1, cancel) as elements:
                if not elements:
                    raise found.exhausted()
                return elements[0]

        arrays = tuple(tensor.array for tensor in self._do(work))
        return arrays[0] if len(arrays) == 1 else arrays


def _attribute(kind: str, value: Any) -> object:
    if kind.startswith("list("):
        return [_attribute(kind[5:-1], each) for each in value]
    if kind == "type":
        return from_name(getattr(value, "name", None) or getattr(value, "__name__", None) or str(value))
    if not isinstance(value, (bool, int, float, str, bytes)):
        raise InputError(f"an attribute is a dtype, number, bool or string, or a list of those, not {value!r}")
    return float(value) if kind == "float" else value


class PartialRun:
    """From `Session.partial_run`. Each feed is fed once, and each fetch fetched once."""

    def __init__(self, session: Session, run: partial_runs.PartialRun) -> None:
        self._session, self._run = session, run
        self._name = f"{', '.join(run.plan.fetches)} at {id(self):#x}"
        session._workspace.partial_runs[self._name] = run

    def __enter__(self) -> PartialRun:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Abandon it, if it has not finished."""
        if self._session._workspace.partial_runs.pop(self._name, None) is not None:
            self._run.close()

    def step(
        self, fetches: _Names = None, feeds: Mapping[str, object] | None = None, *, timeout: float | None = None
    ) -> dict[str, Array]:
        """After an InputError the step can be tried again. After a TensorFlowError the partial run is over."""
        run = self._run

        def work() -> dict[str, Tensor]:
            self._session._workspace.settle()
            if self._name not in self._session._workspace.partial_runs:
                raise InputError("this partial run is over", code="FAILED_PRECONDITION")
            specs = {name: run.plan.feed_specs[run.declared_name(name, "feed")] for name in feeds or {}}
            values = {name: from_python(value, specs[name], name) for name, value in (feeds or {}).items()}
            with _losing_nothing(cancel := Cancel(timeout)):
                return run.step(values, _names(fetches), cancel)

        results = self._session._do(work)
        if run.finished:
            self.close()
        return _arrays(results)
