"""What a program must do to load a model and run it as tfsh does, in whichever language it is then written."""

from __future__ import annotations

import codecs
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from tfsh._errors import InputError
from tfsh._files import read_bytes, text_encoding
from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.dtypes import DType
from tfsh._graph.graph import Ref
from tfsh._model import state
from tfsh._model.loading import Chore, chore, initialising, restoring
from tfsh._model.model import Model
from tfsh._model.options import LoadOptions
from tfsh._model.read.parse import MAX_FILE_BYTES

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

MOST_EMBEDDED = 16 << 20  # bytes; compilers take about a second and 100 MB for each megabyte


class Feed(NamedTuple):
    name: str
    ref: Ref
    dtype: DType
    shape: tuple[int, ...]
    value: Tensor | None  # None for zeros, or empty strings


class Loading(NamedTuple):
    """`loader` is TensorFlow's own, for a SavedModel's folder. Otherwise a graph is imported, and `chores` are run."""

    model: Model
    how: Literal["loader", "file", "embedded"]
    path: str
    added: bytes  # a GraphDef to merge with the model's
    clear_devices: bool
    chores: Sequence[tuple[str, Chore]]  # each with what it is for
    notes: Sequence[str]

    def graph_def(self) -> bytes:
        """The model's graph, for a program that cannot read it from the file."""
        graph_def = protos.GraphDef()
        graph_def.CopyFrom(self.model.whole.graph_def)
        graph_def.MergeFromString(self.added)
        bodies = (function.node_def for function in graph_def.library.function)
        for node in itertools.chain(graph_def.node, *bodies) if self.clear_devices else ():
            node.ClearField("device")
        data = graph_def.SerializeToString(deterministic=True)
        if len(data) > MOST_EMBEDDED:
            flag = " --clear-devices" * self.clear_devices
            raise InputError(
                f"the program would have to hold this graph, which is larger than {MOST_EMBEDDED >> 20} MiB",
                f"save it in a form that the program can read, and make the snippet of that: export model.pb{flag}",
                code="RESOURCE_EXHAUSTED",
            )
        return data


class Program(NamedTuple):
    loading: Loading
    config: protos.ConfigProto
    target: str
    plugins: Sequence[str]
    feeds: Sequence[Feed]
    fetches: Mapping[str, Ref]
    targets: Sequence[str]

    @property
    def config_text(self) -> str:
        from google.protobuf import text_format

        return text_format.MessageToString(self.config, as_one_line=True, as_utf8=False)


def loading(model: Model, options: LoadOptions) -> Loading:
    source = model.source
    readable = bool(source.stamp) and (not source.text or _is_plain(source.file))
    altered = options.clear_devices or options.checkpoint or model.added or model.extra
    by_loader = readable and not altered and source.format == "savedmodel" and _loader_reads(source.file, source.text)
    chores: list[tuple[str, Chore]] = []
    notes: list[str] = []
    if not by_loader:
        if model.checkpoint is not None:
            restore, notes = restoring(model, lambda: _free_scope(model))
            chores += [("Restore the variables", restore)] if restore else []
        if source.format == "savedmodel" and (main := state.main_op(model)):
            chores.append(("Run the main op, as the SavedModel loader would", chore(model, [main])))
    if options.init:
        waves, more = initialising(model, set(state.variables(model)).difference(state.checkpoint_keys(model)))
        chores += [("Initialise variables", wave) for wave in waves]
        notes += more
        if tables := state.table_initialisers(model):
            chores.append(("Fill the tables; in the same run as a lookup this would be a race", chore(model, tables)))
    added = protos.GraphDef(node=[*model.extra, *(node for _, each in chores for node in each.added)])
    own = {function.signature.name for function in model.graph_def.library.function}
    if others := [
        name for name in fn.reachable(model.graph.nodes.values(), model.functions) if model.added and name not in own
    ]:
        library = model.whole.library(others)
        added.library.function.extend(each for each in library.function if each.signature.name not in own)
        added.library.gradient.extend(each for each in library.gradient if each.function_name not in own)
    how: Literal["loader", "file", "embedded"] = "loader" if by_loader else "file" if readable else "embedded"
    path = os.path.abspath(model.folder if by_loader else source.file)
    return Loading(model, how, path, added.SerializeToString(deterministic=True), options.clear_devices, chores, notes)


def _is_plain(path: str) -> bool:
    """Whether TensorFlow's text parsers take the file as it is. tfsh also reads what Windows tools save."""
    data = read_bytes(path, MAX_FILE_BYTES)
    try:
        codecs.decode(data)
    except UnicodeDecodeError:
        return False
    return text_encoding(data) == "utf-8" and b"\x1a" not in data and data.count(b"\r") == data.count(b"\r\n")


def _loader_reads(file: str, text: bool) -> bool:
    if text:
        return os.path.basename(file) == "saved_model.pbtxt" and not os.path.exists(file.removesuffix("txt"))
    return os.path.basename(file) == "saved_model.pb"


def _free_scope(model: Model) -> str:
    scopes = (f"restore{'_' * count}/" for count in itertools.count())
    return next(scope for scope in scopes if not any(name.startswith(scope) for name in model.graph.nodes))
