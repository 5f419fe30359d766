"""Save to a local path, or to a URL through TensorFlow's file layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO

from tfsh._commands.kit.context import Context
from tfsh._files import refuse_existing, write_whole
from tfsh._urls import is_url

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor


def check_target(context: Context, path: str, names: Sequence[str], force: bool) -> None:
    """Refuse now what `save` would refuse whatever the values are."""
    from tfsh._values.files import save as local

    if not is_url(path):
        return local.check_target(path, names, force)
    files = context.workspace.files(context.cancel)
    with files.staged(path) as draft:
        local.check_target(draft, names, force)
        files.check_writable(local.files_written(draft, names), force)


def save(context: Context, path: str, tensors: Mapping[str, Tensor], force: bool) -> list[str]:
    """Returns the paths that were written."""
    from tfsh._values.files import save as local

    if not is_url(path):
        return local.save(path, tensors, force)
    files = context.workspace.files(context.cancel)
    with files.staged(path) as draft:
        return files.publish(local.save(draft, tensors, force), force)


def check_file(context: Context, path: str, force: bool) -> None:
    """`refuse_existing`, for a path or a URL."""
    if is_url(path):
        context.workspace.files(context.cancel).check_writable([path], force)
    else:
        refuse_existing(path, force)


@contextmanager
def write_file(context: Context, path: str, force: bool) -> Iterator[BinaryIO]:
    """`write_whole`, for a path or a URL."""
    if not is_url(path):
        with write_whole(path, force) as file:
            yield file
        return
    files = context.workspace.files(context.cancel)
    with files.staged(path) as draft:
        with write_whole(draft) as file:
            yield file
        files.publish([draft], force)
