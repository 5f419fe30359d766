"""Extract the subgraph between some inputs and outputs of a model, and optionally freeze it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from math import prod

from tfsh._errors import Error, InputError, counted, listed
from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.attrs import text_attr
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.catalog import OpCatalog, declared_spec
from tfsh._graph.dtypes import TensorSpec
from tfsh._graph.functions import is_compiled
from tfsh._graph.graph import CONTROL, INPUT_OPS, PLACEHOLDERS, VARIABLES, Graph, TensorRef
from tfsh._graph.rewrite import extract
from tfsh._graph.rewrite.flat import FlatGraph
from tfsh._graph.rewrite.flatten import flatten
from tfsh._graph.rewrite.freeze import freeze
from tfsh._model import state
from tfsh._model.moving_averages import unused_averages
from tfsh._model.names import NameResolver
from tfsh._model.resolve.endpoints import RunEndpoints
from tfsh._model.resolve.run import ResolvedRun, declared_feed
from tfsh._model.signatures import ModelPort
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._runtime.session.plan import feed_spec
from tfsh._runtime.weights import read_weights
from tfsh._tasks.export.initializers import SubgraphInitializer, table_init_ops
from tfsh._tasks.export.options import ExportOptions
from tfsh._tasks.export.signatures import subgraph_signature
from tfsh._tasks.export.simplify import simplify_frozen
from tfsh._values.limits import MAX_PROTO_BYTES, too_large


class ExtractedSubgraph:
    """The nodes of `names.model` that lie between the feeds and the fetches in `options`.

    `client` provides the values of the variables, and its model must have the same names for them. With `copy_assets`,
    the files that the subgraph reads are exported with it as assets.
    """

    def __init__(self, client: Client, names: NameResolver, options: ExportOptions, *, copy_assets: bool) -> None:
        self.client = client
        self.model = names.model.with_weights
        self.functions = dict(self.model.functions)
        self.catalog = OpCatalog(names.lookup, self.functions)
        self._endpoints = _resolve_endpoints(names, options)
        self.names = self._endpoints.names
        self.source = self._flattened(inline=options.freeze)
        endpoints = (
            self._endpoints.in_flat_graph(self.source) if isinstance(self.source, FlatGraph) else self._endpoints
        )
        nodes, placeholders = extract.extract_subgraph(
            self.source, endpoints.roots, dict.fromkeys(endpoints.feeds.values()), self._feed_spec
        )
        self.graph = GraphBuilder("", nodes, self.catalog)
        self.outputs = {
            name: ModelPort(placeholders.get(ref, ref), self._output_spec(name, ref))
            for name, ref in endpoints.fetches.items()
        }
        self.inputs = {name: placeholders[ref] for name, ref in endpoints.feeds.items()}
        self.initializer = SubgraphInitializer(
            self.model, self.source, self.graph, freezing=options.freeze, copy_assets=copy_assets
        )
        self.frozen_count = self._freeze(list(endpoints.targets.values())) if options.freeze else 0
        self._add_unlisted_inputs()
        self._name_nodes()

    def meta(self) -> protos.MetaGraphDef:
        """Return the subgraph as a MetaGraphDef, with one signature from its inputs to its outputs."""
        model = self.model
        nodes = self.graph.nodes
        meta = protos.MetaGraphDef()
        extract.drop_lost_colocations(nodes)
        meta.graph_def.node.extend(nodes.values())
        meta.graph_def.versions.CopyFrom(model.graph_def.versions)
        used = [name for name in fn.reachable_functions(nodes.values(), self.functions) if name in self.functions]
        meta.graph_def.library.CopyFrom(model.library(used))
        meta.graph_def.library.function.extend(self.functions[name] for name in used if name not in model.functions)
        meta.meta_info_def.tags.extend(model.tags or ["serve"])
        producer = model.graph_def.versions.producer
        inputs = {
            name: ModelPort(ref, declared_spec(nodes[ref.node], 0, producer)) for name, ref in self.inputs.items()
        }
        for key, port in self.names.signature.inputs.items() if self.names.signature else ():
            if (first_key := self.names.label(port.ref)) in inputs:  # a tensor may have several keys
                inputs.setdefault(key, inputs[first_key])
        meta.signature_def[self.key].CopyFrom(subgraph_signature(self.names, inputs, self.outputs))
        self.initializer.add_to_meta_graph(meta)
        return meta

    @property
    def key(self) -> str:
        """The key of the subgraph's signature."""
        return self.names.signature.key if self.names.signature else "serving_default"

    def _flattened(self, *, inline: bool) -> Graph:
        """Return the graph to extract from, with its calls inlined if `inline` is set or a named tensor is inside one.

        A jit_compile function is inlined only for a named tensor inside it, since its results could change.
        """
        names, graph = self.names, self.model.graph
        inner = [ref.node for ref in self._endpoints.refs if names.is_inner(ref)]
        if not (inline or inner):
            return graph
        enclosing_calls = (
            {path: call for path, call in names.flat.calls.items() if _contains_any(path, inner)} if inner else {}
        )
        opened = [path for path, call in enclosing_calls.items() if is_compiled(call, graph.functions)]
        roots = [names.top_level_ref(ref) if names.is_inner(ref) else ref for ref in self._endpoints.refs]
        roots += [TensorRef(name, CONTROL) for name in table_init_ops(self.model)]
        in_branch = any(not fn.called_function(call, graph.functions) for call in enclosing_calls.values())
        flat = flatten(graph, roots, self.catalog, branches=in_branch, keep_compiled=not opened)
        if opened:
            note(
                f"the cut is inside the jit_compile function at {listed(opened, 3)}, so the result is not compiled:"
                " random numbers, casts that overflow and indices out of range can differ"
            )
        return flat

    def _feed_spec(self, ref: TensorRef) -> TensorSpec:
        """Return the dtype and shape for the placeholder that replaces a fed tensor."""
        located = self.source.inlined_ref if isinstance(self.source, FlatGraph) else lambda each: each
        name = next(name for name, each in self._endpoints.feeds.items() if located(each) == ref)
        dtype, shape = declared_feed(self.names, name)
        dtype = extract.tensor_dtype(self.source, ref, self.catalog) or dtype
        if shape is None:
            with suppress(Error):  # the model may not load, which can be the very reason for cutting it
                live = self.client.names(self.names.signature and self.names.signature.key, running=True)
                shape = feed_spec(self.client.session(), live, name).shape
        return TensorSpec(dtype, shape)

    def _output_spec(self, name: str, ref: TensorRef) -> TensorSpec:
        dtype = extract.tensor_dtype(self.source, ref, self.catalog)
        port = self.names.signature_port(name)
        return TensorSpec(
            dtype, port.spec.shape if port else declared_spec(self.source.nodes[ref.node], ref.output).shape
        )

    def _freeze(self, targets: Sequence[TensorRef]) -> int:
        """Replace the variables by constants, simplify and prune the graph, and return how many were replaced."""
        kept = self.initializer.path_variables
        values = _variable_values(self.client, self.graph.nodes, kept)
        self.initializer.make_asset_paths_absolute(values.values())
        freeze(self.graph, self.functions, values, kept, self.client.loaded.modules.returned_inputs)
        roots = [
            *self.inputs.values(),
            *(port.ref for port in self.outputs.values()),
            *targets,
            *self.initializer.roots,
        ]
        needed = GraphBuilder("", extract.prune(self.graph.nodes, roots), self.catalog)
        self.graph = GraphBuilder("", simplify_frozen(self.client, needed, roots), self.catalog)
        return len(values)

    def _add_unlisted_inputs(self) -> None:
        """Add to `inputs` the placeholders that the subgraph needs, though the user did not name them."""
        fed = {ref.node for ref in self.inputs.values()}
        for name, node in self.graph.nodes.items():
            if node.op in INPUT_OPS and name not in fed:
                label = self.names.label(TensorRef(name))
                if node.op in PLACEHOLDERS or self.names.signature_port(label):
                    self.inputs[label] = TensorRef(name)

    def _name_nodes(self) -> None:
        """Give the nodes the names that users know, so that each signature key also names its tensor in the graph."""
        if isinstance(self.source, FlatGraph):
            self._shorten_inlined_names(self.source)
        self._name_inputs_by_key()
        self._name_outputs_by_key()

    def _shorten_inlined_names(self, flat: FlatGraph) -> None:
        """Rename inlined nodes from their call paths to the short names that other commands show."""
        graph = self.graph
        calls = extract.restore_call_names(graph, flat, [port.ref for port in self.outputs.values()])
        self.outputs = {name: ModelPort(calls.get(ref, ref), spec) for name, (ref, spec) in self.outputs.items()}
        short_names = {path: flat.short_name(path) for path in graph.nodes if path in flat.inner}
        self._rename({path: short for path, short in short_names.items() if short not in graph.nodes})

    def _name_inputs_by_key(self) -> None:
        """Rename the placeholder of each signature input to its key."""
        keys = [key for key in self.inputs if self.names.signature_port(key, "feed")]
        for key in keys:
            if self._free_name_for(key, self.inputs[key]):
                old = self.inputs[key].node
                self._rename({old: key})
                self._keep_old_input_name(old, key)

    def _name_outputs_by_key(self) -> None:
        """Add after each signature output an Identity node that is named after its key."""
        keys = [key for key in self.outputs if self.names.signature_port(key)]
        for key in keys:
            if key in self.inputs and self.inputs[key] != self.outputs[key].ref:
                note(f"{key} is an input and an output; in the graph, that name is the input's")
            elif self.outputs[key].spec.dtype and self._free_name_for(key, self.outputs[key].ref):
                ref, spec = self.outputs[key]
                self.outputs[key] = ModelPort(self.graph.identity(ref, spec.dtype, name=key), spec)

    def _free_name_for(self, key: str, ref: TensorRef) -> bool:
        """Return whether `ref` still needs a node named `key`. If so, rename any other node that has that name."""
        if ref == TensorRef(key) or not extract.NODE_NAME.fullmatch(key):
            return False
        if key in self.graph.nodes:
            other = extract.free_name(f"{key}_1", {*self.graph.nodes, *self.inputs, *self.outputs})
            self._rename({key: other})
            if key in self.model.graph.nodes:
                note(f"node {key} is now {other}, as {key} is the signature's name for another tensor")
        return True

    def _keep_old_input_name(self, old: str, key: str) -> None:
        """Route a renamed input through an Identity node with its old name, so that feeding either name works."""
        nodes = self.graph.nodes
        for node in nodes.values():
            node.input[:] = [old if text in (key, f"{key}:0") else text for text in node.input[:]]
        self.graph.node("Identity", key, name=old, T=nodes[key].attr["dtype"])

    def _rename(self, names: Mapping[str, str]) -> None:
        """Rename nodes, and update the inputs, the outputs and the initializer to match."""

        def remap(ref: TensorRef) -> TensorRef:
            return TensorRef(names.get(ref.node, ref.node), ref.output)

        extract.rename_nodes(self.graph.nodes, names)
        self.inputs = {name: remap(ref) for name, ref in self.inputs.items()}
        self.outputs = {name: ModelPort(remap(ref), spec) for name, (ref, spec) in self.outputs.items()}
        self.initializer.apply_renames(names)


def _resolve_endpoints(names: NameResolver, options: ExportOptions) -> RunEndpoints:
    """Resolve the subgraph's feeds, fetches and targets. By default they are those of the signature."""
    feeds = options.feeds
    if names.signature is not None and not (options.fetches or feeds):  # a signature may feed any tensor
        ops = names.model.graph.ops
        inputs = names.signature.distinct_inputs
        feeds = [key for key, port in inputs.items() if ops.get(port.ref.node) != "PlaceholderWithDefault"]
    run = ResolvedRun(names, options.fetches, feeds, options.target)
    # Feeding an _Arg node turns it into a placeholder, without which the result could not be run.
    arguments = [name for name in run.needed if run.graph.ops[name] == "_Arg" and TensorRef(name) not in run.cut_feeds]
    return (run.also_feeding(arguments) if arguments else run).endpoints


def _contains_any(call: str, paths: Sequence[str]) -> bool:
    return any(path.startswith(f"{call}/") for path in paths)


def _variable_values(client: Client, nodes: extract.Nodes, kept: Collection[str]) -> dict[str, protos.TensorProto]:
    """Read the current values of the variables among `nodes`, apart from those that are `kept` as variables."""
    from tfsh._formats.tensor_proto import to_proto

    model = client.model
    variables = state.variables(model)
    by_shared_name = {each.shared_name: name for name, each in variables.items()}
    model_names = {}
    for name, node in nodes.items():
        if node.op in VARIABLES and name not in kept:
            # A function may hold a second handle to a variable of the graph.
            model_names[name] = (
                name if name in model.graph.nodes else by_shared_name.get(text_attr(node, "shared_name"), name)
            )
    _refuse_oversized([variables[name].spec for name in model_names.values() if name in variables])
    values = read_weights(client, list(model_names.values()))
    unset = [name for name, model_name in model_names.items() if model_name not in values]
    if unset:
        raise InputError(
            f"cannot freeze {counted(len(unset), 'variable')} with no value: {listed(unset, 4)}",
            state.restoring_advice(model, unset),
            code="FAILED_PRECONDITION",
        )
    averaged = [] if client.options.moving_averages else [name for name in unused_averages(model) if name in values]
    if averaged:
        note(
            f"the checkpoint has moving averages of {listed(averaged, 3)}; to freeze those, load with --moving-averages"
        )
    return {name: to_proto(values[model_name], name) for name, model_name in model_names.items()}


def _refuse_oversized(specs: Sequence[TensorSpec]) -> None:
    """Raise InputError, before any value is read, if variables with these specs cannot fit in one graph."""
    size = sum(spec.dtype.size * prod(size or 0 for size in spec.shape) for spec in specs if spec.dtype and spec.shape)
    if size > MAX_PROTO_BYTES:
        raise too_large(
            f"cannot freeze {size / 2**30:.1f} GiB of variables: a graph holds 2 GiB, the limit of a protobuf message",
            "keep the variables out of the graph: export without --freeze",
        )
