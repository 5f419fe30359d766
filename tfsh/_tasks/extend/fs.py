"""fs: look at files through TensorFlow's file layer."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TypedDict

from tfsh._library import native
from tfsh._runtime.client import Client
from tfsh._runtime.files import Files, Stat, join
from tfsh._urls import is_url


class FileDocument(TypedDict):
    name: str
    path: str
    folder: bool
    size: int | None
    modified: str | None


class FilesDocument(TypedDict):
    files: list[FileDocument]


def list_files(client: Client, url: str, *, timeout: float | None = None) -> FilesDocument:
    files, url = _files(client, timeout), absolute(url)
    urls = [join(url, name) for name in files.names(url)] if files.stat(url).folder else [url]
    return {"files": [_document(each, files.find(each)) for each in urls]}


def stat_file(client: Client, url: str, *, timeout: float | None = None) -> FileDocument:
    return _document(absolute(url), _files(client, timeout).stat(absolute(url)))


@contextmanager
def open_file(client: Client, url: str, *, timeout: float | None = None) -> Iterator[BinaryIO]:
    with _files(client, timeout).fetched(absolute(url)) as path, open(path, "rb") as file:
        yield file


def absolute(url: str) -> str:
    return url if is_url(url) else os.path.abspath(url)


def _files(client: Client, timeout: float | None) -> Files:
    """The clock starts once the library has loaded."""
    client.workspace.worker(client.cancel).call(native.registry.version, cancel=client.cancel)
    return client.workspace.files(client.start_clock(timeout))


def _document(url: str, found: Stat | None) -> FileDocument:
    """Without `found`, it is a broken link, or has gone since it was listed."""
    when = time.gmtime(found.modified // 10**9) if found and found.modified > 0 else None
    return {
        "name": url.rstrip("/").rpartition("/")[2],
        "path": url,
        "folder": bool(found and found.folder),
        "size": found.size if found and not found.folder else None,
        "modified": time.strftime("%Y-%m-%dT%H:%M:%SZ", when) if when else None,
    }
