"""The graph that `export` writes when it is asked to cut or to freeze."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args
from tfsh._errors import InputError, TensorFlowError, counted, listed
from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.attrs import attr, declared_spec, make_node, text_attr
from tfsh._graph.dtypes import STRING, Shape, Spec
from tfsh._graph.effects import Effects
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, VARIABLES, Graph, Ref
from tfsh._graph.rewrite import extract
from tfsh._graph.rewrite.extract import Nodes
from tfsh._graph.rewrite.flat import Flat
from tfsh._graph.rewrite.flatten import flatten
from tfsh._graph.rewrite.freeze import Freezer
from tfsh._model import state
from tfsh._model.signatures import Port
from tfsh._runtime.session.plan import Wiring, declared_feed, feed_spec

INIT_TABLES = "init_all_tables"


class Subgraph(NamedTuple):
    graph_def: protos.GraphDef
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    frozen: int  # variables
    init: str | None  # the op that fills its tables


class Cut:
    """What the user named, as tensors of `graph`."""

    def __init__(self, context: Context, args: Args, *, inline: bool) -> None:
        self.context = context
        plain = context.names(args.sig, running=True)
        fetches, feeds = args.fetches or [], args.feeds or []
        if plain.signature is not None and not (fetches or feeds):  # a signature may feed any tensor
            ops = plain.model.graph.ops
            feeds = [key for key, port in plain.inputs.items() if ops.get(port.ref.node) != "PlaceholderWithDefault"]
        wiring = Wiring(plain, fetches, feeds, args.target)
        self.names = names = wiring.names
        self.model = model = names.model.whole
        self.flat: Flat | None = None
        self.graph: Graph = model.graph
        self.fetches, self.feeds = dict(wiring.fetches), dict(wiring.feeds)
        self.targets = [Ref(names.tensor(name).node, CONTROL) for name in args.target]
        if wiring.flattened:
            self.fetches = {name: names.flat.unref(ref) for name, ref in self.fetches.items()}
            self.feeds = {name: names.flat.unref(ref) for name, ref in self.feeds.items()}
        if inline or wiring.flattened:
            named = [*self.fetches.values(), *self.feeds.values(), *self.targets]
            roots = [Ref(names.flat.inner[ref.node].call, CONTROL) if names.is_inner(ref) else ref for ref in named]
            roots += [Ref(name, CONTROL) for name in self.starters]
            graph = model.graph if wiring.flattened else self._without_xla_only()
            self.graph = self.flat = flat = flatten(graph, roots, names.lookup, branches=names is not plain)
            self.fetches = {name: flat.ref(ref) for name, ref in self.fetches.items()}
            self.feeds = {name: flat.ref(ref) for name, ref in self.feeds.items()}

    def _without_xla_only(self) -> Graph:
        """The graph, blind to the compiled functions that would not run if they were inlined."""
        functions, effects = self.model.functions, Effects(self.model.functions, self.names.lookup)

        def needs_xla(function: protos.FunctionDef) -> bool:
            if not attr(function, "_XlaMustCompile").b or effects.writes(function.node_def):
                return False
            kernels = self.context.workspace.registry().kernels
            ops = effects.ops(function.node_def).difference(functions)
            return not all(any(each.device_type == "CPU" for each in kernels.get(op, ())) for op in ops)

        return Graph(self.model.graph.nodes, {name: each for name, each in functions.items() if not needs_xla(each)})

    @property
    def starters(self) -> list[str]:
        """The ops that give the model's tables their contents."""
        return [*filter(None, [state.main_op(self.model)]), *state.table_initialisers(self.model)]

    @property
    def roots(self) -> list[Ref]:
        return [*self.fetches.values(), *self.targets]

    def feed_spec(self, ref: Ref) -> Spec:
        name = next(name for name, each in self.feeds.items() if each == ref)
        dtype, shape = declared_feed(self.names, name)
        dtype = extract.tensor_dtype(self.graph, ref, self.names.lookup) or dtype
        if shape is None:
            with suppress(TensorFlowError):  # the point of a cut may be to lose what the library refuses
                shape = feed_spec(self.context.session(), self.names, name).shape
        return Spec(dtype, shape)


def subgraph(context: Context, args: Args) -> Subgraph:
    cut = Cut(context, args, inline=args.freeze)
    names, graph, model = cut.names, cut.graph, cut.model
    types = {name: extract.tensor_dtype(graph, ref, names.lookup) for name, ref in cut.fetches.items()}
    nodes, stand_ins = extract.cut(graph, cut.roots, dict.fromkeys(cut.feeds.values()), cut.feed_spec)
    fetched = {name: stand_ins.get(ref, ref) for name, ref in cut.fetches.items()}
    init = _add_table_fillers(cut, nodes, args.freeze)
    functions, frozen = dict(model.functions), 0
    if args.freeze:
        values = _values(context, nodes)
        Freezer(functions, names.lookup).freeze(nodes, values)
        roots = [*stand_ins.values(), *fetched.values(), *cut.targets, *([Ref(init, CONTROL)] if init else [])]
        nodes, frozen = extract.prune(nodes, roots), len(values)
    fed = {stand_ins[ref].node: name for name, ref in cut.feeds.items()}
    for name, node in nodes.items():
        optional = node.op == "PlaceholderWithDefault" and names.keyed(names.label(Ref(name)))
        if name not in fed and (node.op in PLACEHOLDERS or optional):
            fed[name] = names.label(Ref(name))
    shapes = {name: _shape(cut, name) for name in fetched}
    if cut.flat is not None:
        calls = extract.restore_call_names(nodes, cut.flat, fetched.values())
        fetched = {name: calls.get(ref, ref) for name, ref in fetched.items()}
        short = extract.shorten_names(nodes, cut.flat)
        fetched = {name: Ref(short.get(ref.node, ref.node), ref.output) for name, ref in fetched.items()}
        fed = {short.get(node, node): name for node, name in fed.items()}
    fetched = extract.name_outputs(nodes, fetched, {name: types[name] for name in fetched if names.keyed(name)})
    keyed = extract.name_inputs(nodes, {node: name for node, name in fed.items() if names.keyed(name, "feed")})
    extract.drop_lost_colocations(nodes)
    versions = model.graph_def.versions
    graph_def = protos.GraphDef(node=nodes.values(), versions=versions)
    used = [name for name in fn.reachable(nodes.values(), functions) if name in functions]
    graph_def.library.CopyFrom(model.library(used))
    graph_def.library.function.extend(functions[name] for name in used if name not in model.functions)
    placeholders = {name: nodes[keyed.get(node, node)] for node, name in fed.items()}
    inputs = {
        name: Port(Ref(node.name), declared_spec(node, 0, versions.producer)) for name, node in placeholders.items()
    }
    outputs = {name: Port(ref, Spec(types[name], shapes[name])) for name, ref in fetched.items()}
    return Subgraph(graph_def, inputs, outputs, frozen, init)


def _shape(cut: Cut, fetch: str) -> Shape | None:
    ref, port = cut.fetches[fetch], cut.names.keyed(fetch)
    return port.spec.shape if port else declared_spec(cut.graph.nodes[ref.node], ref.output).shape


def _add_table_fillers(cut: Cut, nodes: Nodes, freezing: bool) -> str | None:
    """A table cannot be a constant, so the graph keeps what fills it. Returns the op to run first."""

    def identity(node: protos.NodeDef) -> str:
        return text_attr(node, "shared_name") or node.name

    tables = {identity(node): node for node in nodes.values() if "HashTable" in node.op}
    for node in tables.values() if freezing else ():
        if "Mutable" in node.op:
            raise InputError(
                f"cannot freeze table {node.name}: it is a {node.op}, whose contents are in the checkpoint",
                "name --fetches that do not need it, or export the whole SavedModel: export FOLDER/",
                code="UNIMPLEMENTED",
            )
    if not tables:
        return None
    roots = [Ref(name, CONTROL) for name in cut.starters]
    graph = cut.flat or flatten(cut.model.graph, roots, cut.names.lookup)
    handles = {name for name in graph.nodes if "HashTable" in graph.ops[name] and identity(graph.nodes[name]) in tables}
    fillers = [
        name
        for name in graph.needed(roots)
        if state.TABLE_FILLERS.match(graph.ops[name])
        and any(graph.origin(ref).node in handles for ref in graph.inputs(name)[:1])
    ]
    if not fillers:
        return None
    # A frozen variable holds an asset's path already; a live one must be given it first.
    needed = graph.needed([Ref(name, CONTROL) for name in fillers], state.assets(cut.model))
    added = extract.data_only(graph, fillers) if freezing else {n: extract.copied(graph.nodes[n]) for n in needed}
    for ref, path in state.assets(cut.model).items():
        if ref.node in added or any(ref in graph.inputs(name) for name in added):
            value = protos.TensorProto(dtype=STRING.enum, string_val=[os.fsencode(os.path.abspath(path))])  # type: ignore[arg-type]
            added[ref.node] = make_node(ref.node, "Const", dtype=STRING, value=value)
    nodes.update({name: node for name, node in added.items() if name not in nodes})
    init = extract.free_name(INIT_TABLES, nodes)
    nodes[init] = make_node(init, "NoOp", [f"^{name}" for name in fillers])
    return init


def _values(context: Context, nodes: Nodes) -> dict[str, protos.TensorProto]:
    """Of the variables among `nodes`, as they are now."""
    from tfsh._runtime.saved import current_values
    from tfsh._values.files.proto import to_proto

    workspace, model = context.workspace, context.model
    own = {each.shared_name: name for name, each in state.variables(model).items()}
    # A function may hold a second handle to a variable of the graph.
    wanted = {
        name: name if name in model.graph.nodes else own.get(text_attr(node, "shared_name"), name)
        for name, node in nodes.items()
        if node.op in VARIABLES
    }
    main = state.main_op(model)
    if wanted and main and _may_assign(model.graph, model.graph.needed([Ref(main, CONTROL)])):
        context.session()
    values = current_values(workspace, list(wanted.values()), context.cancel) if wanted else {}
    if workspace.live_session is None and model.checkpoint and any(name not in values for name in wanted.values()):
        context.session()
        values = current_values(workspace, list(wanted.values()), context.cancel)
    if unset := [name for name, own_name in wanted.items() if own_name not in values]:
        raise InputError(
            f"cannot freeze {counted(len(unset), 'variable')} with no value: {listed(unset, 4)}",
            state.restoring_advice(model),
            code="FAILED_PRECONDITION",
        )
    constants = {name: to_proto(values[own_name], name) for name, own_name in wanted.items()}
    paths = {os.fsencode(path): os.fsencode(os.path.abspath(path)) for path in state.assets(model).values()}
    for value in constants.values() if paths else ():
        value.string_val[:] = [paths.get(each, each) for each in value.string_val]
    return constants


def _may_assign(graph: Graph, names: Sequence[str]) -> bool:
    return any(
        node.op in state.ASSIGNS for node in fn.with_bodies(map(graph.nodes.__getitem__, names), graph.functions)
    )
