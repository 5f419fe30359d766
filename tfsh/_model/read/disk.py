"""What finding a model needs to know about files. `_runtime/model_copies.py` gives the same answers for URLs."""

from __future__ import annotations

import os

from tfsh._errors import InputError, listed, nearest


def split(path: str) -> tuple[str, str]:
    """The folder, with the slash at its end, and the name. Unlike os.path.split, it leaves scheme:// whole."""
    folder, slash, name = path.rpartition("/")
    return folder + slash, name


class Disk:
    """The local files."""

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_remote(self, path: str) -> bool:
        """Whether a look at a file's content costs a download of all of it."""
        return False

    def names(self, folder: str) -> list[str]:
        """What the folder holds, sorted. It is an error if that cannot be listed."""
        return sorted(os.listdir(folder or "."))

    def names_if_any(self, folder: str) -> list[str]:
        try:
            return self.names(folder)
        except OSError:
            return []

    def fetch(self, path: str) -> str:
        """Make the file or folder readable, if there is one, and return its `local` path."""
        return path

    def local(self, path: str) -> str:
        """Where `fetch` puts `path`. Files keep their places relative to each other."""
        return path

    def missing(self, path: str) -> InputError:
        """The error for a path with nothing at it."""
        folder, name = split(path.rstrip("/"))
        close = nearest(name, self.names_if_any(folder))
        hint = f"nearest: {listed(os.path.join(folder, each) for each in close)}" if close else None
        return InputError(f"no such file or folder: {path}", hint, code="NOT_FOUND")


LOCAL = Disk()
