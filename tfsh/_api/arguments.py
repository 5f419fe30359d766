"""Convert the arguments of API calls into what tasks take, and the tasks' results back."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from tfsh._errors import InputError
from tfsh._feeds.user_values import python_feeds
from tfsh._formats.scope import ValueScope
from tfsh._library.builds import library_location
from tfsh._runtime.client import Client
from tfsh._tasks.request import RunRequest
from tfsh._urls import is_url
from tfsh._values.tensor import Array, Tensor
from tfsh._views.terminal.console import json_text

if TYPE_CHECKING:
    from tfsh._tasks.batches.reader import DataSource

Path = str | os.PathLike[str]
Names = str | Sequence[str] | None
Feeds = Mapping[str, object] | None
ImageSize = str | int | Sequence[int] | None
Numbers = str | float | Sequence[float] | None
Document = dict[str, Any]


class ReadingOptions(TypedDict, total=False):
    """The keywords that say how to read a data set. Each is the command-line option of the same name."""

    batch: int | None
    limit: int | None
    csv: str | None
    resize: ImageSize
    resize_method: str | None
    crop: ImageSize
    scale: Numbers
    mean: Numbers
    std: Numbers
    preprocess: Path | None
    text: Names
    tokenizer: Path | None


def absolute_path(path: Path) -> str:
    """Make a path absolute, keeping a trailing slash. A URL is left as it is.

    The program may change its working directory later, while the worker process keeps the old one.
    """
    text = os.fspath(path)
    return text if is_url(text) else os.path.abspath(text) + "/" * text.endswith("/")


def optional_path(path: Path | None) -> str | None:
    """Like `absolute_path`, but pass None through."""
    return None if path is None else absolute_path(path)


def library(lib: Path | None) -> str | None:
    """Resolve a `lib` argument, which chooses the TensorFlow library. None means the default one."""
    return None if lib is None else library_location(os.getcwd(), os.fspath(lib))


def as_paths(paths: Path | Sequence[Path]) -> Sequence[Path]:
    """Accept one path or a sequence of them, and return a sequence."""
    return [paths] if isinstance(paths, (str, os.PathLike)) else paths


def as_names(names: Names) -> Sequence[str]:
    """Accept one name, a sequence of names or None, and return a sequence."""
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else names


def make_request(
    client: Client,
    fetches: Names,
    feeds: Feeds,
    targets: Names = None,
    sig: str | None = None,
    timeout: float | None = None,
    seed: int | None = None,
) -> RunRequest:
    """Build the request for a run from the arguments that most API methods share."""
    if isinstance(fetches, Mapping):
        raise InputError("a dict was given in place of the tensors to fetch", "write feeds={...}")
    readers = python_feeds(client.loaded.names(sig), feeds) if feeds else {}
    return RunRequest(as_names(fetches), readers, (), as_names(targets), sig, seed, timeout)


def _value_scope(options: ReadingOptions) -> ValueScope:
    """Convert the options for reading tables, images and texts to the form that the command line gives them."""
    return ValueScope(
        csv=options.get("csv"),
        resize=_option_text(options.get("resize")),
        resize_method=options.get("resize_method"),
        crop=_option_text(options.get("crop")),
        scale=_option_text(options.get("scale")),
        mean=_option_text(options.get("mean")),
        std=_option_text(options.get("std")),
        preprocess=optional_path(options.get("preprocess")),
        tokenizer=optional_path(options.get("tokenizer")),
    )


def _option_text(value: str | float | Iterable[float] | None) -> str | None:
    """Write a number, or several, as on the command line."""
    if value is None or isinstance(value, str):
        return value
    return ",".join(map(str, value)) if isinstance(value, Iterable) else str(value)


def dataset(path: Path, options: ReadingOptions) -> DataSource:
    """Describe a file, folder or glob of rows, with the options for reading and batching them."""
    from tfsh._tasks.batches.reader import DataSource

    _refuse_unknown_keywords(options)
    scope, text = _value_scope(options), as_names(options.get("text"))
    return DataSource(os.fspath(path), scope, options.get("batch"), options.get("limit"), text=text)


def optional_dataset(path: Path | None, options: ReadingOptions) -> DataSource | None:
    """Like `dataset`, but return None if there is no path. The options are then refused, as they would do nothing."""
    if path is not None:
        return dataset(path, options)
    _refuse_unknown_keywords(options)
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{given[0]} says how to read a data set, and no data set is given")
    return None


def _refuse_unknown_keywords(options: ReadingOptions) -> None:
    for name in options:
        if name not in ReadingOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")


def as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    """Return the NumPy array of each tensor, by name."""
    return {name: tensor.array for name, tensor in tensors.items()}


def as_json(result: Mapping[str, object]) -> Document:
    """Return a task's result exactly as a program would parse it from the command's --json."""
    parsed: Document = json.loads(json_text(result))
    return parsed
