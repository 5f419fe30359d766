"""V1 and V2 checkpoints: find one from any of its files, and list what it holds."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from google.protobuf.message import DecodeError

from tfsh._errors import InputError, file_error, listed
from tfsh._files import read_text, stamp_of
from tfsh._graph import dtypes, protos, wire
from tfsh._graph.dtypes import Spec
from tfsh._model.read import sstable

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_V2_PART = re.compile(r"\.(index|data-\d{5}-of-\d{5})$")
_V1_SHARD = re.compile(r"-\d{5}(-of-\d{5})$")
_AGAIN = "the download or copy is incomplete: fetch it again"


class Entry(NamedTuple):
    spec: Spec
    shard: int = 0
    offset: int = 0
    size: int = 0


class Checkpoint:
    """`prefix` is what TensorFlow's restore ops take: a V2 prefix, or a V1 file or pattern."""

    def __init__(self, prefix: str, version: int, tables: list[str]) -> None:
        self.prefix = prefix
        self.version = version
        self.index = tables[0]
        self.stamp = stamp_of(self.index)
        self._shards = 1
        self.entries: dict[str, Entry] = {}
        for path in tables:
            self._read_table(path)
        if version == 2:
            self._check_shards()

    def _read_table(self, path: str) -> None:
        _refuse_stand_in(path)
        try:
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                for key, value in sstable.entries(data):
                    if self.version == 1:
                        for saved in protos.SavedTensorSlices.FromString(value).meta.tensor:
                            self.entries[saved.name] = Entry(_spec(saved.type, saved.shape))
                        break  # the first entry lists them all
                    if not key:
                        self._shards = protos.BundleHeaderProto.FromString(value).num_shards
                    elif key[0]:  # the slices of a partitioned variable have keys that start with NUL
                        entry = protos.BundleEntryProto.FromString(value)
                        found = Entry(_spec(entry.dtype, entry.shape), entry.shard_id, entry.offset, entry.size)
                        self.entries[key.decode(errors="replace")] = found
        except OSError as error:
            raise file_error(error, path) from None
        except (ValueError, DecodeError) as error:
            raise InputError(f"{path} is damaged or cut off: {error}", _AGAIN, code="DATA_LOSS") from None

    def _shard_path(self, shard: int) -> str:
        return f"{self.prefix}.data-{shard:05}-of-{self._shards:05}"

    def _check_shards(self) -> None:
        needed: dict[int, int] = {}
        for entry in self.entries.values():
            needed[entry.shard] = max(needed.get(entry.shard, 0), entry.offset + entry.size)
        for shard, size in needed.items():
            path = self._shard_path(shard)
            if not size:
                continue
            if not os.path.isfile(path):
                raise InputError(f"{path} is missing, and it holds the variables' values", _AGAIN, code="NOT_FOUND")
            _refuse_stand_in(path)
            if (actual := os.path.getsize(path)) < size:
                raise InputError(f"{path} is cut off: it has {actual:,} of {size:,} bytes", _AGAIN, code="DATA_LOSS")

    @cached_property
    def objects(self) -> protos.TrackableObjectGraph:
        """The object graph of a TF2 checkpoint; empty for others."""
        entry = self.entries.get(OBJECT_GRAPH)
        try:
            if entry is not None and self.version == 2:
                with open(self._shard_path(entry.shard), "rb") as file:
                    file.seek(entry.offset)
                    data = file.read(entry.size)
                # A string is its length, a checksum of four bytes, and its content.
                return protos.TrackableObjectGraph.FromString(data[wire.read_varint(data, 0, len(data))[1] + 4 :])
        except (OSError, ValueError, DecodeError):
            pass  # it only supplies friendlier names
        return protos.TrackableObjectGraph()

    @cached_property
    def names(self) -> dict[str, str]:
        """Keys by variable name. In TF2 they differ; a name that several variables have is replaced by their keys."""
        named = {each.checkpoint_key: each.full_name for node in self.objects.nodes for each in node.attributes}
        keys: dict[str, list[str]] = {}
        for key in self.entries:
            if key != OBJECT_GRAPH:
                keys.setdefault(named.get(key) or key, []).append(key)
        return {name if len(same) == 1 else key: key for name, same in keys.items() for key in same}


def _spec(dtype: int, shape: protos.TensorShapeProto) -> Spec:
    return Spec(dtypes.from_enum(dtype), dtypes.shape_of(shape))


def _ends(path: str) -> tuple[bytes, bytes]:
    try:
        with open(path, "rb") as file:
            head = file.read(64)
            file.seek(max(os.fstat(file.fileno()).st_size - 8, 0))
            return head, file.read(8)
    except OSError as error:
        raise file_error(error, path) from None


def _refuse_stand_in(path: str) -> None:
    head = _ends(path)[0]
    if not head:
        raise InputError(f"{path} is empty", _AGAIN, code="DATA_LOSS")
    if b"git-lfs" in head:
        from tfsh._model.read import foreign

        foreign.refuse_lfs_pointer(path, head)


def _is_table(path: str) -> bool:
    return os.path.isfile(path) and _ends(path)[1] == sstable.MAGIC


def at_prefix(path: str) -> Checkpoint | None:
    """The checkpoint that has `path` as its prefix or as one of its data or index files."""
    prefix = _V2_PART.sub("", path)
    if os.path.isfile(f"{prefix}.index") and (prefix != path or not os.path.exists(path)):
        return Checkpoint(prefix, 2, [f"{prefix}.index"])
    if prefix != path and os.path.isfile(path):
        raise InputError(f"{path} is part of a checkpoint, but {prefix}.index is missing", _AGAIN, code="NOT_FOUND")
    if not _V1_SHARD.search(path) and os.path.exists(path):
        return Checkpoint(path, 1, [path]) if _is_table(path) else None
    stem = _V1_SHARD.sub("", path)
    folder, base = os.path.split(stem)
    names = sorted(os.listdir(folder or ".")) if os.path.isdir(folder or ".") else []
    shards = [os.path.join(folder, name) for name in names if name != base and _V1_SHARD.sub("", name) == base]
    return Checkpoint(_V1_SHARD.sub(r"-?????\1", shards[0]), 1, shards) if shards else None


def in_folder(folder: str) -> Checkpoint | None:
    """The checkpoint that the folder's state file names, else its only or highest-numbered one."""
    state = os.path.join(folder, "checkpoint")
    if os.path.isfile(state) and (found := from_state_file(state)):
        return found
    if found := at_prefix(os.path.join(folder, "variables", "variables")):
        return found
    names = os.listdir(folder)
    stems = {_V2_PART.sub("", name) for name in names if name.endswith(".index")}
    stems = stems or {_V1_SHARD.sub("", name) for name in names if _is_table(os.path.join(folder, name))}
    return at_prefix(os.path.join(folder, latest(stems, folder))) if stems else None


def prefix_of(name: str) -> str:
    """What is left of a file's name without the ending that a checkpoint's files have."""
    return _V1_SHARD.sub("", _V2_PART.sub("", name.removesuffix(".meta")))


def latest(stems: Collection[str], folder: str) -> str:
    if len({stem.rstrip("0123456789") for stem in stems}) > 1:
        raise InputError(f"{folder} holds several checkpoints", f"name one: {listed(sorted(stems))}")
    return max(stems, key=lambda stem: (len(stem), stem))


def named_in(state_file: str) -> str | None:
    found = re.search(r'(?m)^\s*model_checkpoint_path:\s*"(.*)"', read_text(state_file))
    return found[1] if found else None


def from_state_file(path: str) -> Checkpoint | None:
    named = named_in(path)
    if named is None:
        return None
    # It often holds an absolute path on its author's machine, so look beside it first.
    folder = os.path.dirname(path)
    return at_prefix(os.path.join(folder, re.split(r"[/\\]", named)[-1])) or at_prefix(os.path.join(folder, named))


def find(path: str) -> Checkpoint:
    """The checkpoint that a user means by any of its files, its prefix or its folder."""
    if os.path.isdir(path):
        found = in_folder(path)
    elif os.path.basename(path) == "checkpoint" and os.path.isfile(path):
        found = in_folder(os.path.dirname(path) or ".")
    else:
        found = at_prefix(path.removesuffix(".meta"))
    if found is None:
        if os.path.isfile(path):
            _refuse_stand_in(path)
        hint = "give a checkpoint's .index or .data file, its prefix or its folder"
        raise InputError(f"there is no checkpoint at {path}", hint, code="NOT_FOUND")
    return found
