"""A local copy of the files of a model at a URL. Every command then works on that, and none reads the model again."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfsh._errors import file_error
from tfsh._model.read.disk import Disk
from tfsh._runtime.files import Files, Stat, join
from tfsh._urls import copy_path, is_url, naming_urls

_DEEPEST = 32  # links in a filesystem may form a cycle


class Mirror(Disk):
    """Local files and URLs. Only what is fetched is copied, as a folder may hold a hundred other checkpoints."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.folder = files.copies.new_folder()
        self.copied: dict[str, tuple[Stat, str]] = {}
        self._found: dict[str, Stat | None] = {}

    def _find(self, url: str) -> Stat | None:
        if url not in self._found:
            self._found[url] = self.files.find(url)
        return self._found[url]

    def is_remote(self, path: str) -> bool:
        return is_url(path)

    def exists(self, path: str) -> bool:
        return self._find(path) is not None if is_url(path) else super().exists(path)

    def is_folder(self, path: str) -> bool:
        if not is_url(path):
            return super().is_folder(path)
        found = self._find(path)
        return found is not None and found.folder

    def is_file(self, path: str) -> bool:
        return self.exists(path) and not self.is_folder(path) if is_url(path) else super().is_file(path)

    def names(self, folder: str) -> list[str]:
        return self.files.names(folder) if is_url(folder) else super().names(folder)

    def names_if_any(self, folder: str) -> list[str]:
        return self.files.names_if_any(folder) if is_url(folder) else super().names_if_any(folder)

    def local(self, path: str) -> str:
        return copy_path(self.folder, path) if is_url(path) else path

    def fetch(self, path: str) -> str:
        if is_url(path):
            try:
                self._copy(path, _DEEPEST)
            except OSError as error:
                raise file_error(error, path, "copy") from None
        return self.local(path)

    def _copy(self, url: str, levels: int) -> None:
        found, path = self._find(url), self.local(url)
        if found is None or url in self.copied:
            return
        os.makedirs(path if found.folder else os.path.dirname(path), exist_ok=True)
        if found.folder:
            for name in self.files.names(url) if levels else ():
                self._copy(join(url, name), levels - 1)
            return
        before, earlier = self.files.copies.of_model.get(url, (None, ""))
        if before == found and found.modified:  # the last load's copy is still good
            with suppress(OSError):
                os.link(earlier, path)
        if not os.path.exists(path):
            self.files.download(url, path)
        self.copied[url] = found, path


@contextmanager
def copied(files: Files, *, keep: bool) -> Iterator[Mirror]:
    """A disk for the length of the block. With `keep`, its copies then replace the last model's."""
    mirror, copies = Mirror(files), files.copies
    spent: str | None = mirror.folder
    try:
        with naming_urls():
            yield mirror
        if keep:
            spent, copies.model_folder, copies.of_model = copies.model_folder, mirror.folder, mirror.copied
    finally:
        if spent is not None:
            shutil.rmtree(spent, ignore_errors=True)
