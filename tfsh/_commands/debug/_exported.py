"""The messages that `export` writes, and how a group of files appears whole."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO

from google.protobuf.message import EncodeError, Message

from tfsh._errors import InputError, file_error
from tfsh._files import refuse_existing, write_whole
from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.attrs import shape_proto
from tfsh._model.model import Model
from tfsh._model.read.parse import MAX_FILE_BYTES, parse_file

if TYPE_CHECKING:
    from tfsh._commands.debug._subgraph import Subgraph

Writer = Callable[[BinaryIO], object]
_GROUP = 100  # files open at once


def whole_graph(model: Model) -> protos.GraphDef:
    """A copy, with the nodes and functions that were added since loading."""
    whole, graph_def = model.whole, protos.GraphDef()
    graph_def.CopyFrom(whole.graph_def)
    graph_def.node.extend(model.extra)
    if model.added or model.defined:
        graph_def.library.CopyFrom(whole.library(whole.functions))
    return graph_def


def function_library(model: Model, names: Sequence[str]) -> protos.FunctionDefLibrary:
    """The functions `names` and all that they call; with no names, every function."""
    whole = model.whole
    if not whole.functions:
        raise InputError("the model has no functions", "add some: load --functions FILE, or def NAME")
    chosen = [fn.find_function(name, whole.functions) for name in names] or whole.functions.values()
    called = fn.reachable(chain.from_iterable(each.node_def for each in chosen), whole.functions)
    return whole.library([*(each.signature.name for each in chosen), *called])


def whole_meta(model: Model) -> protos.MetaGraphDef:
    meta = protos.MetaGraphDef()
    meta.CopyFrom(model.whole.meta)
    meta.graph_def.CopyFrom(whole_graph(model))
    return meta


def whole_saved_model(model: Model) -> protos.SavedModel:
    """With its other MetaGraphs too."""
    if model.changed_on_disk:
        raise InputError(f"{model.source.path} changed on disk since it was loaded", "`load` it again")
    message = parse_file(model.source.file, whole=True).message
    assert isinstance(message, protos.SavedModel)
    if model.added or model.defined or model.extra:
        message.meta_graphs[model.source.position].graph_def.CopyFrom(whole_graph(model))
    return message


def subgraph_meta(part: Subgraph, tags: Sequence[str], key: str) -> protos.MetaGraphDef:
    """With a signature from its inputs to its outputs."""
    meta = protos.MetaGraphDef(graph_def=part.graph_def)
    meta.meta_info_def.tags.extend(tags or ["serve"])
    signature = meta.signature_def[key]
    signature.method_name = "tensorflow/serving/predict"
    for infos, ports in ((signature.inputs, part.inputs), (signature.outputs, part.outputs)):
        for name, (ref, spec) in ports.items():
            infos[name].name = str(ref)
            infos[name].dtype = spec.dtype.enum if spec.dtype else 0  # type: ignore[assignment]
            infos[name].tensor_shape.CopyFrom(shape_proto(spec.shape))
    if part.init:
        meta.collection_def["saved_model_main_op"].node_list.value.append(part.init)
    return meta


def graphs_in(message: Message) -> list[protos.GraphDef]:
    if isinstance(message, protos.SavedModel):
        return [meta.graph_def for meta in message.meta_graphs]
    if isinstance(message, protos.MetaGraphDef):
        return [message.graph_def]
    return [message] if isinstance(message, protos.GraphDef) else []


def nodes_in(message: Message) -> Iterable[protos.NodeDef]:
    graphs = graphs_in(message)
    libraries = [message] if isinstance(message, protos.FunctionDefLibrary) else [each.library for each in graphs]
    return chain(*(each.node for each in graphs), *(f.node_def for library in libraries for f in library.function))


def message_writer(message: Message, text: bool) -> Writer:
    def write_text(file: BinaryIO) -> None:
        from google.protobuf import text_format

        stream = io.TextIOWrapper(file, "utf-8", newline="\n")
        text_format.PrintMessage(message, stream, descriptor_pool=protos.POOL)
        stream.detach()

    def write_binary(file: BinaryIO) -> None:
        data = None
        with suppress(EncodeError):
            data = message.SerializeToString(deterministic=True)
        if data is None or len(data) > MAX_FILE_BYTES:
            hint = "keep the variables out of the graph: export FILE.meta, and export FILE.ckpt"
            raise InputError(
                "the result is over 2 GiB, the limit of a protobuf message", hint, code="RESOURCE_EXHAUSTED"
            )
        file.write(data)

    return write_text if text else write_binary


def copier(path: str) -> Writer:
    def write(file: BinaryIO) -> None:
        try:
            source = open(path, "rb")  # noqa: SIM115
        except OSError as error:
            raise file_error(error, path) from None
        with source:
            shutil.copyfileobj(source, file, 1 << 20)

    return write


def write_all(files: Mapping[str, Writer], force: bool) -> None:
    """The first file appears last, so that it vouches for the others. A failure removes whatever is new."""
    for path in files:
        refuse_existing(path, force)
    fresh = [path for path in files if not os.path.lexists(path)]
    folders: list[str] = []
    try:
        for path in files:
            _make_folders(os.path.dirname(path), folders)
        paths = list(files)
        for start in reversed(range(0, len(paths), _GROUP)):
            with ExitStack() as stack:
                for path in paths[start : start + _GROUP]:
                    file = stack.enter_context(write_whole(path, force))
                    files[path](file)
                    file.flush()
    except BaseException:
        for remove, path in [*((os.unlink, each) for each in fresh), *((os.rmdir, each) for each in folders[::-1])]:
            with suppress(OSError):
                remove(path)
        raise


def _make_folders(folder: str, made: list[str]) -> None:
    if folder and not os.path.isdir(folder):
        _make_folders(os.path.dirname(folder), made)
        try:
            os.mkdir(folder)
        except OSError as error:
            raise file_error(error, folder, "write") from None
        made.append(folder)
