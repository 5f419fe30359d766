"""Which file a path means: a SavedModel's, a checkpoint, a log's graph, or a model deeper in a folder."""

from __future__ import annotations

import os
from collections import deque

from tfsh._errors import InputError, listed
from tfsh._model.read import checkpoints, events
from tfsh._model.read.checkpoint import Checkpoint
from tfsh._model.read.disk import Disk
from tfsh._text import quoted

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_MODEL_ENDINGS = (".pb", ".pbtxt", ".meta", ".h5", ".keras", ".tflite", ".onnx")
_DEEPEST = 6
_MOST_ENTRIES, _MOST_REMOTE_ENTRIES = 20_000, 200  # that a search looks at
_FIRST_EVENTS = 100  # a graph is logged at the start of training


def find_model(path: str, disk: Disk, notes: list[str]) -> str | Checkpoint:
    """The file that holds the graph, or else a checkpoint. Where that is not plain from `path`, `notes` says so."""
    if not disk.is_folder(path):
        if found := checkpoints.at_prefix(path, disk):
            return found
        if not disk.exists(path):
            raise disk.missing(path)
        return path
    if file := _saved_model_in(path, disk):
        return file
    if found := checkpoints.in_folder(path, disk):
        if not disk.is_remote(path) and (log := _log_in(path, disk, _FIRST_EVENTS)):
            command = f"load {quoted(log)} --checkpoint {quoted(path)}"
            notes.append(f"opened the folder's checkpoint; for the graph that is logged beside it: {command}")
        return found
    if file := _log_in(path, disk):
        return file
    return _deeper(path, disk, notes)


def _saved_model_in(folder: str, disk: Disk) -> str | None:
    """The folder's own SavedModel, else that of its highest version, as TensorFlow Serving picks."""
    versions = sorted(filter(str.isdecimal, disk.names(folder)), key=int, reverse=True)
    files = (os.path.join(folder, version, name) for version in ["", *versions] for name in SAVED_MODEL_FILES)
    return next(filter(disk.is_file, files), None)


def _events_files(folder: str, disk: Disk) -> list[str]:
    """Newest first, as their names start with the time."""
    paths = [os.path.join(folder, name) for name in reversed(disk.names_if_any(folder)) if "tfevents" in name]
    return [path for path in paths if disk.is_file(path)]


def _log_in(folder: str, disk: Disk, most_events: int | None = None) -> str | None:
    """The newest events file that holds a graph."""
    for path in _events_files(folder, disk):
        if events.logged_graph(disk.fetch(path), most_events) is not None:
            return path
    return None


def _deeper(folder: str, disk: Disk, notes: list[str]) -> str:
    """The one SavedModel or logged graph below a folder that has none of its own. Several are named in an error."""
    graphs, others, complete = _search(folder, disk)
    if len(graphs) == 1 and not others and complete:
        (file,) = graphs.values()
        notes.append(f"opened the only model in {folder}: {file}")
        return file
    if not disk.names(folder):
        raise InputError(f"{folder} is an empty folder", code="NOT_FOUND")
    hint = None
    if graphs or others:
        hint = f"name one of: {listed(map(quoted, [*graphs, *others]), 6)}"
    elif _events_files(folder, disk):
        hint = "its TensorBoard events hold no graph either: log one with tf.summary.graph"
    elif disk.is_remote(folder):
        hint = f"it holds {listed(disk.names(folder), 6)}"
    raise InputError(f"{folder} holds no saved_model.pb and no checkpoint", hint, code="NOT_FOUND")


def _search(top: str, disk: Disk) -> tuple[dict[str, str], list[str], bool]:
    """Folders that open as a graph, each with its file; other paths that may be models; and whether all was seen."""
    graphs: dict[str, str] = {}
    others: list[str] = []
    budget = _MOST_REMOTE_ENTRIES if disk.is_remote(top) else _MOST_ENTRIES
    waiting, seen = deque([(top, 0)]), set()
    while waiting:
        folder, depth = waiting.popleft()
        if (real := os.path.realpath(disk.local(folder))) in seen:  # a link, such as `latest`
            continue
        seen.add(real)
        names = [name for name in disk.names_if_any(folder) if not name.startswith((".", "__"))]
        budget -= len(names)
        if budget < 0 and depth:
            return graphs, others, False
        if depth and names:
            if file := _saved_model_in(folder, disk):
                graphs[folder] = file
                continue
            if any(name.endswith(".index") for name in names):
                others.append(folder)
            elif not disk.is_remote(folder) and (file := _log_in(folder, disk, _FIRST_EVENTS)):
                graphs[folder] = file
        for name in names:
            path = os.path.join(folder, name)
            if name.endswith(_MODEL_ENDINGS):
                others.append(path)
            elif budget >= 0 and depth < _DEEPEST and disk.is_folder(path):
                waiting.append((path, depth + 1))
    return graphs, others, budget >= 0
