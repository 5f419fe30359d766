"""A local copy of the files of a model at a URL. Every command then works on that, and none reads the model again."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from tfsh._errors import InputError, file_error, listed, nearest
from tfsh._model.read import checkpoint
from tfsh._model.read.load import SAVED_MODEL_FILES
from tfsh._runtime.files import Files, Stat, join, split
from tfsh._urls import copy_path, is_url, naming_urls

_DEEPEST = 32  # links in a filesystem may form a cycle


class _Copier:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.folder = files.copies.new_folder()
        self.copied: dict[str, tuple[Stat, str]] = {}

    def local(self, url: str) -> str:
        """Copy only what the model or checkpoint at `url` is made of: a folder may hold a hundred others."""
        if not is_url(url):
            return url
        found, (folder, name) = self.files.find(url), split(url)
        try:
            if found is not None and found.folder:
                self._folder(url)
            elif found is not None and name in (*SAVED_MODEL_FILES, "checkpoint"):
                self._folder(folder)
            else:
                self._file_or_prefix(url, found)
        except OSError as error:
            raise file_error(error, url, "copy") from None
        return copy_path(self.folder, url)

    def _file_or_prefix(self, url: str, found: Stat | None) -> None:
        folder, name = split(url)
        alone = found is not None and checkpoint.prefix_of(name) == name
        names = [] if alone else self.files.names_if_any(folder)
        if found is not None:
            self._copy(url)
        if not self._checkpoint(folder, names, checkpoint.prefix_of(name)) and found is None:
            close = nearest(name, names)
            hint = f"nearest: {listed(folder + each for each in close)}" if close else None
            raise InputError(f"no such file or folder: {url}", hint, code="NOT_FOUND")

    def _folder(self, url: str) -> None:
        names = self.files.names(url)
        os.makedirs(here := copy_path(self.folder, url), exist_ok=True)
        if self._saved_model(url, names):
            return
        for version in sorted(filter(str.isdecimal, names), key=int, reverse=True):
            if self._saved_model(join(url, version), self.files.names_if_any(join(url, version))):
                return
        stems = {checkpoint.prefix_of(name) for name in names if name.endswith(".index")}
        stems = stems or {checkpoint.prefix_of(name) for name in names if "-of-" in name}  # the shards of V1
        named = None
        if "checkpoint" in names and not self.files.stat(join(url, "checkpoint")).folder:
            self._copy(join(url, "checkpoint"))
            named = checkpoint.named_in(os.path.join(here, "checkpoint"))
        if named and self._checkpoint(url, names, named.replace("\\", "/").rpartition("/")[2]):
            return
        if stems:
            self._checkpoint(url, names, checkpoint.latest(stems, url))
        elif "variables" in names:
            self._copy(join(url, "variables"))
        else:
            hint = f"it holds {listed(names, 6)}" if names else None
            raise InputError(f"{url} holds no saved_model.pb and no checkpoint", hint, code="NOT_FOUND")

    def _saved_model(self, url: str, names: Sequence[str]) -> bool:
        if set(names).isdisjoint(SAVED_MODEL_FILES):
            return False
        for name in (*SAVED_MODEL_FILES, "fingerprint.pb", "variables", "assets"):
            if name in names:
                self._copy(join(url, name))
        return True

    def _checkpoint(self, folder: str, names: Sequence[str], stem: str) -> bool:
        parts = [name for name in names if checkpoint.prefix_of(name) == stem and not name.endswith(".meta")]
        for name in parts:
            self._copy(join(folder, name))
        return bool(parts)

    def _copy(self, url: str, depth: int = 0) -> None:
        if url in self.copied:
            return
        found, path = self.files.stat(url), copy_path(self.folder, url)
        os.makedirs(path if found.folder else os.path.dirname(path), exist_ok=True)
        if found.folder:
            for name in self.files.names(url) if depth < _DEEPEST else ():
                self._copy(join(url, name), depth + 1)
            return
        before, earlier = self.files.copies.of_model.get(url, (None, ""))
        if before == found and found.modified:
            with suppress(OSError):
                os.link(earlier, path)
        if not os.path.exists(path):
            self.files.download(url, path)
        self.copied[url] = found, path


@contextmanager
def copied(files: Files, *, keep: bool) -> Iterator[Callable[[str], str]]:
    """Yields a function from a path or URL to a local path. With `keep`, the copies replace the last model's."""
    copier, copies = _Copier(files), files.copies
    spent: str | None = copier.folder
    try:
        with naming_urls():
            yield copier.local
        if keep:
            spent, copies.model_folder, copies.of_model = copies.model_folder, copier.folder, copier.copied
    finally:
        if spent is not None:
            shutil.rmtree(spent, ignore_errors=True)
