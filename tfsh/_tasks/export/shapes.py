"""`export --shape`: declare the shapes of inputs and outputs, provided that TensorFlow's shape inference agrees.

Of the sizes that the model declares, only the batch size may change. On another axis, a reshape to [-1, N] would accept
the new size and silently mix up the rows.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tfsh._errors import InputError, StatusError
from tfsh._graph import dtypes, flow
from tfsh._graph import functions as fn
from tfsh._graph.attrs import shape_proto
from tfsh._graph.dtypes import Shape, TensorSpec, shape_text
from tfsh._graph.graph import CONTROL, INPUT_OPS, TensorRef, parse_ref
from tfsh._graph.rewrite.flatten import flatten
from tfsh._library import failures
from tfsh._model.composites import composite_inputs, composite_outputs
from tfsh._model.names import NameResolver
from tfsh._model.resolve.run import declared_feed, merge_specs
from tfsh._tasks.check.dry_run import DryRunImporter, shapes_compatible
from tfsh._tasks.export.draft import ModelDraft
from tfsh._tasks.export.ports import dense_tensor_infos, signatures_with_key


class _ShapeRequests:
    """The shapes that --shape asks for, sorted into inputs and outputs."""

    def __init__(self) -> None:
        self.inputs: dict[TensorRef, Shape] = {}
        self.outputs: dict[TensorRef, tuple[str, Shape]] = {}  # each with the name that the user gave
        self.resized_inputs: list[str] = []  # the nodes whose declared batch size changes
        self.test_batch_size: int | None = None  # one that only the new shapes allow

    def add(self, names: NameResolver, name: str, shape: Shape) -> None:
        """Record the shape for `name` in one signature. Raise if it cannot be set there."""
        composite = {**composite_outputs(names), **composite_inputs(names)}.get(name)
        if composite is not None:
            raise InputError(f"--shape cannot change {name}, which is {composite}")
        ref = names.tensor(name, "feed")
        if names.is_inner(ref):
            raise InputError(f"{name} is neither an input nor an output", "--feeds and --fetches make it one")
        if names.model.graph.ops[ref.node] not in INPUT_OPS:
            self.outputs[ref] = (name, shape)
            return
        self.inputs[ref] = shape
        declared = declared_feed(names, name).shape
        if declared is None or TensorSpec(None, declared).accepts_shape(shape):
            return
        if len(declared) < 2 or not TensorSpec(None, (None, *declared[1:])).accepts_shape(shape):
            raise _contradiction(name, shape, f"which declares {shape_text(declared)}")
        self.resized_inputs.append(ref.node)
        self.test_batch_size = shape[0] or (declared[0] or 0) + 1


def set_shapes(
    draft: ModelDraft, shapes: Mapping[str, Shape | None], sig: str | None, importer: DryRunImporter
) -> int | None:
    """Declare the shapes of inputs and outputs in the draft, and update the output shapes that follow from them.

    If a declared batch size was changed, this returns one to test the result with, as inference misses some errors.
    """
    requests = _ShapeRequests()
    for name, shape in shapes.items():
        if shape is None:
            raise InputError(f"--shape needs the rank of {name}", "write ? for each size that is not known")
        keys: Sequence[str | None] = signatures_with_key(draft, name, sig)
        for key in keys or [sig]:
            requests.add(draft.names(key), name, shape)
    signature_outputs = [parse_ref(info.name) for _, info in dense_tensor_infos(draft, "outputs")]
    all_outputs = [*requests.outputs, *signature_outputs]
    # First make sure that any failure below is caused by the new shapes.
    _infer(draft, requests.inputs, [], importer, "the library cannot import the graph as it is")
    stale = _remove_recorded_shapes(draft, requests.resized_inputs)
    _declare(draft, requests.inputs)
    asked = " and ".join(f"{name}={shape_text(shape)}" for name, shape in shapes.items())
    inferred = _infer(draft, requests.inputs, all_outputs, importer, f"the shape {asked} contradicts the graph")
    output_shapes = {}
    for ref, (name, shape) in requests.outputs.items():
        if not shapes_compatible(inferred.get(ref), shape):
            raise _contradiction(name, shape, f"which gives {shape_text(inferred[ref])}")
        output_shapes[ref] = _merged(inferred.get(ref), shape) or ()
    _update_outputs(draft, inferred, stale)
    _declare(draft, output_shapes)
    return requests.test_batch_size


def _merged(known: Shape | None, other: Shape | None) -> Shape | None:
    """Return the shape `known`, with any unknown sizes filled in from `other`."""
    return other if known is None else merge_specs(TensorSpec(None, known), TensorSpec(None, other)).shape


def _contradiction(name: str, shape: Shape, why: str) -> InputError:
    return InputError(f"the shape {name}={shape_text(shape)} contradicts the graph, {why}")


def _declare(draft: ModelDraft, shapes: Mapping[TensorRef, Shape]) -> None:
    """Write the shapes of tensors into their nodes, and into the signatures that name them."""
    nodes = draft.model().graph.nodes
    for ref, shape in shapes.items():
        node = nodes[ref.node]
        if node.op in INPUT_OPS:
            node.attr["shape"].shape.CopyFrom(shape_proto(shape))
        if node.op not in INPUT_OPS or "_output_shapes" in node.attr:
            output_shapes = node.attr["_output_shapes"].list.shape
            while len(output_shapes) < max(len(draft.catalog.outputs(node)), ref.output + 1):
                output_shapes.add(unknown_rank=True)
            output_shapes[ref.output].CopyFrom(shape_proto(shape))
    for key, info in dense_tensor_infos(draft):
        if parse_ref(info.name) in shapes:
            info.tensor_shape.CopyFrom(shape_proto(shapes[parse_ref(info.name)]))
            draft.changed_signatures.add(key)


def _remove_recorded_shapes(draft: ModelDraft, resized: Collection[str]) -> set[str]:
    """Remove the shape attributes downstream of the nodes `resized`, which have the old batch size.

    Returns the nodes that were affected.
    """
    model = draft.model()
    stale = model.graph.downstream(resized)
    nodes = [model.graph.nodes[name] for name in stale]
    for node in fn.with_bodies(nodes, model.functions):
        node.attr.pop("_output_shapes", None)
        if node.op in flow.CONDITIONALS or node.op in flow.WHILES:
            node.attr.pop("output_shapes", None)
    for function in (
        model.functions[name] for name in fn.reachable_functions(nodes, model.functions) if name in model.functions
    ):
        function.attr.pop("_input_shapes", None)
        for argument in function.arg_attr.values():
            argument.attr.pop("_output_shapes", None)
    return stale


def _infer(
    draft: ModelDraft,
    inputs: Collection[TensorRef],
    outputs: Collection[TensorRef],
    importer: DryRunImporter,
    failure: str,
) -> dict[TensorRef, Shape | None]:
    """Infer the shapes of `outputs`, and of all that follows `inputs`. An error's message starts with `failure`.

    Calls are inlined first, since shape inference does not see through all of them.
    """
    model = draft.model()
    roots = [*outputs, *(TensorRef(name, CONTROL) for name in model.graph.downstream(ref.node for ref in inputs))]
    flat = flatten(model.graph, roots, draft.lookup)
    located = {ref: flat.inlined_ref(ref) for ref in outputs if ref.node in flat.nodes}
    try:
        shapes = importer.shapes(
            importer.importable(model, flat.nodes.values()), {ref.node for ref in located.values()}
        )
    except StatusError as error:
        reason = failures.explain(error, model, lambda: importer.library.ops).message
        raise InputError(f"{failure}: {reason}", None if outputs else "`check` says more") from None
    inferred = {}
    for ref, (node, output) in located.items():
        if output < len(shapes[node]):
            inferred[ref] = shapes[node][output]
    return inferred


def _update_outputs(draft: ModelDraft, inferred: Mapping[TensorRef, Shape | None], stale: Collection[str]) -> None:
    """Write the inferred output shapes into the signatures. The nodes `stale` lose their old batch size."""
    for key, info in dense_tensor_infos(draft, "outputs"):
        ref = parse_ref(info.name)
        old = dtypes.shape_of(info.tensor_shape)
        still_valid = (None, *old[1:]) if old and ref.node in stale else old
        new = _merged(inferred.get(ref), still_valid)
        if new != old:
            info.tensor_shape.CopyFrom(shape_proto(new))
            draft.changed_signatures.add(key)
