"""TF_Graph: import, look up and describe. Names and indices are checked here, since the library crashes on bad ones."""

from __future__ import annotations

from tfsh._native.api import Failure, buffer_bytes, c_text, checked, ffi, lib, new_buffer, text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Output = tuple[str, int]
    Described = list[tuple[int, tuple[int | None, ...] | None]]


def new() -> Any:
    return ffi.gc(lib.TF_NewGraph(), lib.TF_DeleteGraph)


def operation(graph: Any, name: str) -> Any:
    found = lib.TF_GraphOperationByName(graph, c_text(name))
    if not found:
        raise Failure("NOT_FOUND", f"the graph has no node named {name!r}")
    return found


def output(graph: Any, name: str, index: int) -> tuple[Any, int]:
    found = operation(graph, name)
    if not 0 <= index < lib.TF_OperationNumOutputs(found):
        raise Failure("OUT_OF_RANGE", f"node {name!r} has no output {index}")
    return found, index


def outputs(graph: Any, names: list[Output]) -> Any:
    return ffi.new("TF_Output[]", [output(graph, name, index) for name, index in names])


def operations(graph: Any, names: list[str]) -> Any:
    return ffi.new("TF_Operation*[]", [operation(graph, name) for name in names])


def import_graph(graph: Any, graph_def: bytes | str, existing: list[Output] | None = None) -> None:
    """Import a GraphDef, given as bytes or a path. Its inputs may name the `existing` outputs (index -1: control)."""
    if isinstance(graph_def, str):
        with open(graph_def, "rb") as file:
            graph_def = file.read()
    options = ffi.gc(lib.TF_NewImportGraphDefOptions(), lib.TF_DeleteImportGraphDefOptions)
    for name, index in existing or ():
        if index < 0:
            lib.TF_ImportGraphDefOptionsRemapControlDependency(options, c_text(name), operation(graph, name))
        else:
            lib.TF_ImportGraphDefOptionsAddInputMapping(options, c_text(name), index, output(graph, name, index))
    data = ffi.from_buffer(graph_def)
    checked(lib.TF_GraphImportGraphDef, graph, ffi.new("TF_Buffer*", (data, len(graph_def), ffi.NULL)), options)


def describe(graph: Any, name: str) -> Described:
    """The dtype and the inferred shape of each output of a node. None is a rank or a size that is not known."""
    found = operation(graph, name)
    described: Described = []
    for index in range(lib.TF_OperationNumOutputs(found)):
        rank = checked(lib.TF_GraphGetTensorNumDims, graph, (found, index))
        sizes = ffi.new("int64_t[]", max(rank, 0))
        if rank > 0:
            checked(lib.TF_GraphGetTensorShape, graph, (found, index), sizes, rank)
        shape = None if rank < 0 else tuple(None if size < 0 else size for size in sizes)
        described.append((lib.TF_OperationOutputType((found, index)), shape))
    return described


def _scratch(graph_def: bytes) -> Any:
    graph = new()
    import_graph(graph, graph_def)
    return graph


def gradients(graph_def: bytes, ys: list[Output], xs: list[Output], dys: list[Output]) -> tuple[bytes, list[Any]]:
    """TF_AddGradients on a graph of its own, since a failure leaves nodes behind. A missing gradient is None."""
    graph, found = _scratch(graph_def), ffi.new("TF_Output[]", len(xs))
    arguments = (outputs(graph, ys), len(ys), outputs(graph, xs), len(xs), outputs(graph, dys))
    checked(lambda status: lib.TF_AddGradientsWithPrefix(graph, b"d", *arguments, status, found))
    buffer = new_buffer()
    checked(lib.TF_GraphToGraphDef, graph, buffer)
    return buffer_bytes(buffer), [(text(lib.TF_OperationName(dx.oper)), dx.index) if dx.oper else None for dx in found]


def to_function(
    graph_def: bytes, name: str, inputs: list[Output], results: list[tuple[str, Output]], effects: list[str]
) -> bytes:
    """The FunctionDef of a whole graph. `results` have names, and `effects` are nodes that must run."""
    graph = _scratch(graph_def)
    labels = [ffi.new("char[]", c_text(label)) for label, _ in results]
    function = checked(
        lib.TF_GraphToFunctionWithControlOutputs,
        *(graph, c_text(name), False, -1, ffi.NULL),
        *(len(inputs), outputs(graph, inputs)),
        *(len(results), outputs(graph, [each for _, each in results]), labels),
        *(len(effects), operations(graph, effects), ffi.NULL),
        *(ffi.NULL, ffi.NULL),
    )
    buffer = new_buffer()
    checked(lib.TF_FunctionToFunctionDef, ffi.gc(function, lib.TF_DeleteFunction), buffer)
    return buffer_bytes(buffer)


def infer(graph_def: bytes, names: list[str]) -> list[Described]:
    """What `describe` says of each node, in a graph of its own that no session ever runs."""
    graph = _scratch(graph_def)
    return [describe(graph, name) for name in names]
