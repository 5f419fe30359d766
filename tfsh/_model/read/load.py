"""From a path that a user gave to a Model."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tfsh._errors import InputError, file_error, listed, nearest
from tfsh._files import stamp_of
from tfsh._graph import protos
from tfsh._model.model import Model, Source, from_message
from tfsh._model.read import checkpoint
from tfsh._model.read.parse import parse_file

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


def load_model(
    path: str, tags: Sequence[str] | None = None, checkpoint_path: str | None = None, functions: Sequence[str] = ()
) -> Model:
    if "\0" in path:
        raise InputError(f"{path!r} is not a file name")
    try:
        model = _open(path, tags)
        if checkpoint_path is not None:
            model.checkpoint = checkpoint.find(checkpoint_path)
        elif model.source.format == "savedmodel":
            model.checkpoint = checkpoint.at_prefix(os.path.join(model.folder, "variables", "variables"))
        elif model.source.format == "metagraph":
            model.checkpoint = checkpoint.at_prefix(os.path.splitext(model.source.file)[0])
    except OSError as error:
        raise file_error(error, error.filename or path) from None
    for library in functions:
        model.add_library(load_library(library))
    return model


def load_library(path: str) -> protos.FunctionDefLibrary:
    """The functions of any model file."""
    library = load_model(path).whole.graph_def.library
    if not library.function:
        raise InputError(f"{path} holds no functions")
    return library


def _open(path: str, tags: Sequence[str] | None) -> Model:
    is_folder = os.path.isdir(path)
    file = _saved_model_in(path) if is_folder else path
    if file is None or not is_folder:
        found = checkpoint.in_folder(path) if is_folder else checkpoint.at_prefix(path)
        if found is not None:
            return _of_checkpoint(path, found)
    if file is None or not os.path.exists(file):
        raise _nothing_at(path)
    stamp = stamp_of(file)
    message, text, slim = parse_file(file)
    if message.DESCRIPTOR.name == "CheckpointState":
        return _of_checkpoint(path, checkpoint.from_state_file(path) or checkpoint.find(path))
    source = Source(path, file, text=text, slim=slim, stamp=stamp)
    if isinstance(message, protos.SavedModel):
        tag_sets = tuple(tuple(meta.meta_info_def.tags) for meta in message.meta_graphs)
        source = source._replace(tag_sets=tag_sets, position=_choose(tag_sets, tags, path))
    return from_message(message, source)


def _of_checkpoint(path: str, found: checkpoint.Checkpoint) -> Model:
    model = Model(Source(path, found.prefix, "checkpoint"))
    model.checkpoint = found
    return model


def _saved_model_in(folder: str) -> str | None:
    """The folder's own SavedModel, else that of its highest version, as TensorFlow Serving picks."""
    versions = sorted((name for name in os.listdir(folder) if name.isdecimal()), key=int, reverse=True)
    files = (os.path.join(folder, version, name) for version in ["", *versions] for name in SAVED_MODEL_FILES)
    return next(filter(os.path.isfile, files), None)


def _choose(tag_sets: Sequence[Sequence[str]], tags: Sequence[str] | None, path: str) -> int:
    if not tag_sets:
        raise InputError(f"{path} is a SavedModel with no graph in it", "export it again")
    if tags is None and len(tag_sets) == 1:
        return 0
    wanted = {"serve"} if tags is None else set(tags)
    for position, tag_set in enumerate(tag_sets):
        if set(tag_set) == wanted:
            return position
    choices = " or ".join(f"--tags {','.join(tag_set) or repr('')}" for tag_set in tag_sets)
    raise InputError(f"{path} has no graph tagged {','.join(sorted(wanted))!r}", f"use {choices}", code="NOT_FOUND")


def _nothing_at(path: str) -> InputError:
    if not os.path.isdir(path):
        folder, name = os.path.split(path.rstrip("/"))
        close = nearest(name, os.listdir(folder or ".")) if os.path.isdir(folder or ".") else []
        hint = f"nearest: {listed(os.path.join(folder, each) for each in close)}" if close else None
        return InputError(f"no such file or folder: {path}", hint, code="NOT_FOUND")
    entries = [os.path.join(path, name) for name in sorted(os.listdir(path))]
    models = [
        entry
        for entry in entries
        if entry.endswith((".pb", ".pbtxt", ".meta", ".h5", ".keras", ".tflite", ".onnx"))
        or any(os.path.isfile(os.path.join(entry, name)) for name in SAVED_MODEL_FILES)
    ]
    hint = f"name one of: {listed(models, 4)}" if models else None
    what = "holds no saved_model.pb and no checkpoint" if entries else "is an empty folder"
    return InputError(f"{path} {what}", hint, code="NOT_FOUND")
