"""Find a checkpoint from any of its files, its prefix, its folder or a `checkpoint` state file."""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tfsh._errors import InputError, listed
from tfsh._files import read_text
from tfsh._graph import protos
from tfsh._model.read.checkpoint import DOWNLOAD_AGAIN_HINT, Checkpoint, is_sstable, refuse_failed_download
from tfsh._model.read.disk import LOCAL, ModelFileSystem, split
from tfsh._model.read.parse import parse_text
from tfsh._text import quoted

STATE_FILE = "checkpoint"
_V2_PART = re.compile(r"\.(index|data-\d{5}-of-\d{5})$")
_V1_SHARD = re.compile(r"-(?:\d{5}|\?{5})(-of-\d{5})$")
_MAX_NEARBY = 40  # folders beside a graph that are searched for its weights


def find(path: str, disk: ModelFileSystem = LOCAL) -> Checkpoint:
    """Return the checkpoint that `path` refers to. Raise InputError if there is none."""
    if disk.is_folder(path):
        found = in_folder(path, disk)
    elif os.path.basename(path) == STATE_FILE and disk.is_file(path):
        found = in_folder(split(path)[0] or ".", disk)
    else:
        found = at_prefix(path.removesuffix(".meta"), disk)
    if found is None:
        if disk.is_file(path):
            refuse_failed_download(disk.fetch(path))
        hint = "give a checkpoint's .index or .data file, its prefix or its folder"
        raise InputError(f"there is no checkpoint at {path}", hint, code="NOT_FOUND")
    return found


def at_prefix(path: str, disk: ModelFileSystem = LOCAL) -> Checkpoint | None:
    """Return the checkpoint that has `path` as its prefix or as one of its data or index files, or None."""
    prefix = _V2_PART.sub("", path)
    if disk.is_file(f"{prefix}.index") and (prefix != path or not disk.is_file(path)):
        return Checkpoint(prefix, 2, [f"{prefix}.index"], disk)
    if prefix != path and disk.is_file(path):
        raise InputError(
            f"{path} is part of a checkpoint, but {prefix}.index is missing", DOWNLOAD_AGAIN_HINT, code="NOT_FOUND"
        )
    if not _V1_SHARD.search(path) and disk.exists(path):
        return Checkpoint(path, 1, [path], disk) if disk.is_file(path) and is_sstable(disk.fetch(path)) else None
    folder, stem = split(_V1_SHARD.sub("", path))
    names = [name for name in disk.list_or_empty(folder) if name != stem and _V1_SHARD.sub("", name) == stem]
    shards = [os.path.join(folder, name) for name in names]
    return Checkpoint(_V1_SHARD.sub(r"-?????\1", shards[0]), 1, shards, disk) if shards else None


def in_folder(folder: str, disk: ModelFileSystem = LOCAL, state_file: str = STATE_FILE) -> Checkpoint | None:
    """Return the checkpoint that the folder's state file names, or else its only or highest-numbered one."""
    path = os.path.join(folder, state_file)
    if not disk.is_file(path):
        return _latest(folder, disk)
    try:
        state = parse_text(read_text(disk.fetch(path)), protos.CheckpointState(), path)
    except InputError as error:
        return _only_checkpoint(folder, disk, error.message)
    named = state.model_checkpoint_path
    if not named:
        return _only_checkpoint(folder, disk, f"{path} names no checkpoint")
    if found := _open_named(folder, named, disk):
        if os.path.isabs(named):
            _refuse_differing_copy(found, _moved_here(folder, named.lstrip("/"), disk), path)
        return found
    if found := _moved_here(folder, named, disk):
        found.notes.append(f"{path} names {named}, which is gone; using {found.prefix} instead")
        return found
    if others := _choices(folder, disk):
        raise InputError(f"{path} names {named}, which is gone", _choosing_hint(others), code="NOT_FOUND")
    return None


def _open_named(folder: str, named: str, disk: ModelFileSystem) -> Checkpoint | None:
    """Open a checkpoint that the state file in `folder` names.

    As in TensorFlow, a relative path starts at the state file. A remote state file may not name local files.
    """
    if "\0" in named or (disk.is_remote(folder) and os.path.isabs(named)):
        return None
    return at_prefix(os.path.join(folder, named), disk)


def _refuse_differing_copy(named: Checkpoint, copy: Checkpoint | None, state_file: str) -> None:
    """Raise if the state file names a checkpoint elsewhere, and its own folder has a copy with other values.

    A copied folder still names its original, which may have been overwritten. An index has a checksum of each value.
    """
    if copy is not None and not filecmp.cmp(copy.index, named.index, shallow=False):
        message = f"{state_file} names {named.prefix}, whose values differ from those of {copy.prefix}"
        raise InputError(message, _choosing_hint([copy.prefix, named.prefix]), code="FAILED_PRECONDITION")


def _moved_here(folder: str, named: str, disk: ModelFileSystem) -> Checkpoint | None:
    """Find a checkpoint in `folder` by the end of its path, which is often one of another machine."""
    steps = re.split(r"[/\\]", named)
    # The longest tail of the path that exists here is the likeliest: best/ckpt-1 comes before ckpt-1.
    for tail in filter(None, ("/".join(steps[start:]) for start in range(len(steps)))):
        if found := _open_named(folder, tail, disk):
            return found
    return None


def _only_checkpoint(folder: str, disk: ModelFileSystem, problem: str) -> Checkpoint | None:
    """Return the checkpoint of a folder whose state file is of no use. Raise InputError if there are several."""
    choices = _choices(folder, disk)
    if len(choices) > 1:
        raise InputError(problem, _choosing_hint(choices))
    return _latest(folder, disk)


def _choices(folder: str, disk: ModelFileSystem) -> list[str]:
    """Return the paths of the folder's checkpoints, with the highest-numbered first."""
    return [os.path.join(folder, stem) for stem in reversed(_prefixes(folder, disk))]


def _choosing_hint(paths: list[str]) -> str:
    return f"name the checkpoint in place of the folder: {listed(map(quoted, paths), 4)}"


def _prefixes(folder: str, disk: ModelFileSystem) -> list[str]:
    """Return the names of the folder's checkpoints, with the highest-numbered last."""
    names = disk.list_or_empty(folder)
    stems = {_V2_PART.sub("", name) for name in names if name.endswith(".index")}
    if not stems and disk.is_remote(folder):
        stems = {_V1_SHARD.sub("", name) for name in names if _V1_SHARD.search(name)}
    elif not stems:
        stems = {_V1_SHARD.sub("", name) for name in names if is_sstable(os.path.join(folder, name))}
    return sorted(stems, key=lambda stem: (len(stem), stem))


def _latest(folder: str, disk: ModelFileSystem) -> Checkpoint | None:
    """Return a SavedModel's variables, or else the highest-numbered checkpoint of the folder's only series."""
    if found := at_prefix(os.path.join(folder, "variables", "variables"), disk):
        return found
    stems = _prefixes(folder, disk)
    if len({stem.rstrip("0123456789") for stem in stems}) > 1:
        raise InputError(f"{folder} holds several checkpoints", f"name one: {listed(sorted(stems))}")
    return at_prefix(os.path.join(folder, stems[-1]), disk) if stems else None


def nearby(folder: str) -> Iterator[Checkpoint]:
    """Yield the latest checkpoint of each series in a local folder and in its direct subfolders."""
    paths = (os.path.join(folder, name) for name in LOCAL.list_or_empty(folder))
    for each in [folder, *islice(filter(os.path.isdir, paths), _MAX_NEARBY)]:
        names = LOCAL.list_or_empty(each)
        # Finding a V1 checkpoint means opening every file, which is too slow for a large folder of data.
        if len(names) > _MAX_NEARBY and not any(name == STATE_FILE or name.endswith(".index") for name in names):
            continue
        with suppress(InputError):
            if STATE_FILE in names and (found := in_folder(each)):
                yield found
        with suppress(InputError):
            series = {stem.rstrip("0123456789"): stem for stem in _prefixes(each, LOCAL)}
            for stem in islice(series.values(), _MAX_NEARBY):
                if found := at_prefix(os.path.join(each, stem)):
                    yield found
