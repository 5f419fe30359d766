"""A copy of a run that can be repeated, measures each tensor as it goes, and leaves the model's state alone.

Variables that the run may write are replaced by private ones, random ops draw from a seed that is fed, and ops that
are only there for an effect are left out. What the copy cannot make repeatable is listed in `unsteady`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

from tfsh._graph import dtypes, flow, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr, make_node, make_placeholder, text_attr
from tfsh._graph.dtypes import DType
from tfsh._graph.effects import RANDOM, Effects
from tfsh._graph.graph import CONTROL, PLACEHOLDERS, VARIABLES, Ref
from tfsh._graph.rewrite.flat import Flat, rewired

Gauge = Literal["health", "size"]  # counts of the values that are not finite, or of all elements

_CONCISE_HEALTH = 3  # a TensorDebugMode: [id, elements, -inf, +inf, NaN]
# The op that takes a seed, and where among its inputs.
_SEEDED = {
    "RandomUniform": ("StatelessRandomUniform", 1),
    "RandomUniformInt": ("StatelessRandomUniformInt", 1),
    "RandomStandardNormal": ("StatelessRandomNormal", 1),
    "TruncatedNormal": ("StatelessTruncatedNormal", 1),
    "Multinomial": ("StatelessMultinomial", 2),
}
_ON_VARIABLES = re.compile(r"Resource|.*Variable|Assign|(Sparse)?Apply|Scatter|CountUpTo|Rng|Stateful")
_PREPARES = re.compile("MakeIterator|Delete|InitializeTable|LookupTableImport")  # what later ops of the run rely on
_PASSES_ON = frozenset({"Identity", *flow.SWITCHES})
_CARRIES = frozenset({*_PASSES_ON, *flow.ENTERS, *flow.EXITS, *flow.MERGES, *flow.BACK_EDGES})


class Shadow(NamedTuple):
    """The nodes that look after a private variable."""

    is_set: Ref
    fill: str
    drop: str | None


class Replica:
    """Refs are those of `flat`, plus a few for the values of variables. `locate` gives their names in the session."""

    def __init__(
        self,
        constant: Callable[[str], protos.NodeDef],
        flat: Flat,
        roots: Sequence[Ref],
        scope: str,
        lookup: fn.OpLookup,
        gauge: Gauge,
    ) -> None:
        self.flat, self._constant, self._scope, self._lookup, self._gauge = flat, constant, scope, lookup, gauge
        needed = {name: flat.nodes[name] for name in flat.needed(roots)}
        self.order = flow.in_order(needed)
        self.nesting = flow.nesting(needed)
        self._effects = Effects(flat.functions, lookup)
        self._writes = self._effects.writes(needed.values())
        self._shared = {name for name, node in needed.items() if self._is_shared(node)}
        self.seed = Ref(f"{scope}.seed")
        self.nodes = [make_placeholder(self.seed.node, dtypes.INT64, (2,))]
        self.inputs: dict[str, list[Ref]] = {}  # data only, with a variable's value in place of its handle
        self.outputs: dict[str, list[Ref]] = {}  # with the values of the variables that it writes
        self.types: dict[Ref, DType | None] = {}
        self.gauges: dict[Ref, Ref] = {}  # each is empty if its tensor's branch is not taken
        self.unseen: set[Ref] = set()  # tensors without a gauge that may hold what their inputs hold
        self.written: dict[str, Ref] = {}  # the last value of each variable that the run writes
        self.variable_of: dict[Ref, str] = {}  # for every value that is written
        self.shadows: dict[str, Shadow] = {}
        self.unsteady: dict[Ref, Ref] = {}  # tensors that differ from run to run, and how to fetch each safely
        self.skipped: list[str] = []
        self.acting: list[str] = []  # nodes that change state and have to run all the same
        self.draws = 0
        self._waits: dict[Ref, list[str]] = {}
        self._flows: set[Ref] = set()
        self._stand_ins: dict[Ref, str] = {}
        looped = [node for name, node in needed.items() if self._nested(name).loops]
        self._unsteady_loops = self._is_unsteady(looped)
        for name in self.order:
            self._copy(needed[name])

    def locate(self, ref: Ref) -> Ref:
        return ref if ref.node in self._shared else Ref(self._scope + ref.node, ref.output)

    def _nested(self, name: str) -> flow.Nesting:
        return self.nesting.get(name, flow.Nesting())

    def _is_shared(self, node: protos.NodeDef) -> bool:
        own = node.op in PLACEHOLDERS or (self._writes and node.op in VARIABLES)
        return not (own or node.input or node.name in self.flat.inner or node.name in self.flat.calls)

    def _other_effects(self, nodes: Collection[protos.NodeDef]) -> bool:
        return self._writes and any(not _ON_VARIABLES.match(op) for op in self._effects.changing(nodes))

    def _is_unsteady(self, nodes: Collection[protos.NodeDef]) -> bool:
        return self._other_effects(nodes) or any(map(RANDOM.match, self._effects.ops(nodes)))

    def _add(self, name: str, op: str, *inputs: str | Ref, **attrs: object) -> str:
        self.nodes.append(make_node(self._scope + name, op, inputs, attrs))
        return self._scope + name

    def _copy(self, node: protos.NodeDef) -> None:
        name, inputs = node.name, self.flat.inputs(node.name)
        data = [ref for ref in inputs if ref.output != CONTROL]
        outputs = self._describe(node, data)
        variables = {ref: origin for ref in data if (origin := self._variable(ref))}
        self.inputs[name] = [self._value(variables[ref]) if ref in variables else ref for ref in data]
        self.outputs[name] = list(outputs)
        if node.op in VARIABLES:
            self._add_variable(node)
            return
        copy = node if name in self._shared else self._replacement(node, inputs, bool(outputs))
        for ref in outputs:
            hidden = self._nested(name).loops or ref in self._flows or self.types[ref] == dtypes.VARIANT
            if hidden or copy.op in _PASSES_ON or (variables and node.op == "ReadVariableOp"):
                self.unseen.add(ref)
            else:
                self._measure(ref, name)
        if variables and self._writes and self._effects.writes([node]):
            for variable in dict.fromkeys(variables.values()):
                self._after_write(name, variable)
        if self._other_effects([copy]):
            self.acting.append(name)
        if not self._nested(name).loops and (
            self._unsteady_loops if node.op in flow.EXITS else self._is_unsteady([copy])
        ):
            self._pin(node, outputs)

    def _describe(self, node: protos.NodeDef, data: list[Ref]) -> list[Ref]:
        functions = self.flat.functions
        op = functions[node.op].signature if node.op in functions else self._lookup(node.op)
        attrs = fn.with_defaults(op, dict(node.attr)) if op else {}
        kinds = [(arg.name, each) for arg in (op.output_arg if op else ()) for each in fn.arg_dtypes(arg, attrs)]
        outputs = [Ref(node.name, at) for at in range(len(kinds))]
        for ref, (label, dtype) in zip(outputs, kinds, strict=True):
            self.types[ref] = dtype
            # A TensorArray's 'flow' is a float that stands for the array's contents.
            is_flow = node.op.startswith("TensorArray") and label.startswith("flow")
            if is_flow or (node.op in _CARRIES and not self._flows.isdisjoint(data)):
                self._flows.add(ref)
        return outputs

    def _replacement(self, node: protos.NodeDef, inputs: list[Ref], gives: bool) -> protos.NodeDef:
        name, op = node.name, node.op
        if op == "Const" and name not in self.flat.inner:
            node = self._constant(name)
        texts = [self._stand_ins.get(ref) or str(self.locate(ref)) for ref in inputs]
        # A tensor is measured before it is used. Otherwise it could be kept until the end, along with all the others.
        if op not in flow.MERGES:
            texts += dict.fromkeys(f"^{gauge}" for ref in inputs for gauge in self._waits.get(ref, ()))
        effect_only = not (gives or op in flow.LOOPS or _PREPARES.match(op)) and self._other_effects([node])
        if effect_only or op in ("Assert", "PrintV2") or (op in PLACEHOLDERS and not self.flat.is_helper(name)):
            self.skipped += [name] if effect_only else []
            copy = make_node(name, "NoOp", dict.fromkeys(f"^{text.lstrip('^').partition(':')[0]}" for text in texts))
        elif op.startswith("CheckNumerics"):  # it would end the run at the very thing that is looked for
            copy = make_node(name, "Identity", texts, T=attr(node, "T"))
        elif op in _SEEDED and not self._nested(name).loops:
            copy = self._seeded(node, texts)
        else:
            copy = rewired(node, texts)
            if "_class" in copy.attr:
                del copy.attr["_class"]
        copy.name = self._scope + name
        self.nodes.append(copy)
        return copy

    def _seeded(self, node: protos.NodeDef, inputs: list[str]) -> protos.NodeDef:
        self.draws += 1
        value = protos.TensorProto(dtype=dtypes.INT64.enum, int64_val=[self.draws])  # type: ignore[arg-type]
        offset = self._add(f"{node.name}/.offset", "Const", dtype=dtypes.INT64, value=value)
        op, position = _SEEDED[node.op]
        inputs.insert(position, self._add(f"{node.name}/.seed", "AddV2", self.seed, offset, T=dtypes.INT64))
        attrs = {"dtype" if key == "Tout" else key: node.attr[key] for key in node.attr if key[0] in "Tdo"}
        return make_node(node.name, op, inputs, attrs, Tseed=dtypes.INT64)

    def _measure(self, ref: Ref, owner: str) -> None:
        dtype, name, tensor = self.types[ref], f"{ref.node}/.gauge{ref.output}", str(self.locate(ref))
        if dtype is None or dtype.kind == "opaque":
            return
        if self._gauge == "size":
            gauge = self._add(name, "Size", tensor, T=dtype, out_type=(result := dtypes.INT64))
        elif dtype.kind in ("float", "complex"):
            plain = dtypes.FLOAT64 if dtype.size == 16 else dtypes.FLOAT32
            if dtype.kind == "complex":
                tensor, dtype = self._add(f"{name}/parts", "Bitcast", tensor, T=dtype, type=plain), plain
            elif dtype.size == 1:
                tensor, dtype = self._add(f"{name}/wide", "Cast", tensor, SrcT=dtype, DstT=plain), plain
            mode = {"tensor_debug_mode": _CONCISE_HEALTH, "tensor_id": 0, "output_dtype": (result := dtypes.FLOAT64)}
            gauge = self._add(name, "DebugNumericSummaryV2", tensor, T=dtype, **mode)
        else:
            return
        self._waits.setdefault(ref if ref.node == owner else Ref(owner, CONTROL), []).append(gauge)
        self.gauges[ref] = self._fetchable(Ref(gauge), result, owner)

    def _fetchable(self, located: Ref, dtype: DType | None, owner: str) -> Ref:
        if not self._nested(owner).branches:
            return located
        name = f"{self._scope}.or_nothing{len(self.nodes)}"
        self.nodes += flow.or_nothing(name, located, dtype)
        return Ref(name)

    def _pin(self, node: protos.NodeDef, outputs: list[Ref]) -> None:
        values = [ref for ref in outputs if (dtype := self.types[ref]) and dtype.kind != "opaque"]
        self.unsteady.update((ref, self._fetchable(self.locate(ref), self.types[ref], node.name)) for ref in values)
        if values and node.op not in flow.LOOPS:  # once its outputs are fed, no control edge may run it again
            done = self._add(f"{node.name}/.done", "Identity", self.locate(values[0]), T=self.types[values[0]])
            self._stand_ins[Ref(node.name, CONTROL)] = f"^{done}"

    def _variable(self, ref: Ref) -> str | None:
        """The variable that `ref` is a handle of, or a reference to."""
        if ref not in self.types or (
            self.types[ref] != dtypes.RESOURCE and self.flat.nodes[ref.node].op not in VARIABLES
        ):
            return None
        origin = self.flat.origin(ref).node
        return origin if self.flat.nodes[origin].op in VARIABLES else None

    def _value(self, variable: str) -> Ref:
        return self.written.get(variable, Ref(f"{variable}/.value"))

    def _read(self, name: str, variable: str, handle: str | Ref, *after: str) -> Ref:
        node, ref = self.flat.nodes[variable], Ref(name)
        self.types[ref] = dtype = dtypes.from_enum(attr(node, "dtype").type)
        if node.op == "VarHandleOp":
            self._add(name, "ReadVariableOp", handle, *after, dtype=dtype)
        else:
            self._add(name, "Identity", handle, *after, T=dtype)
        return ref

    def _add_variable(self, node: protos.NodeDef) -> None:
        name, live, dtype = node.name, node.name, attr(node, "dtype")
        private = self._scope + name
        if name in self.flat.inner:
            self.nodes.append(rewired(node, []))
            self.nodes[-1].name = live = f"{private}/.live"
        if name not in self._shared:
            copy = rewired(node, map(self.locate, self.flat.inputs(name)))
            copy.name = private
            if "_class" in copy.attr:
                del copy.attr["_class"]
            if self._writes:
                copy.attr["shared_name"].s = (self._scope + (text_attr(node, "shared_name") or name)).encode()
            self.nodes.append(copy)
        value = self._read(f"{name}/.value", name, live)
        self.outputs[name] = [value]
        self._measure(value, value.node)
        if self._writes and node.op == "VarHandleOp":
            self.shadows[name] = Shadow(
                Ref(self._add(f"{name}/.is_set", "VarIsInitializedOp", live)),
                self._add(f"{name}/.fill", "AssignVariableOp", private, self.locate(value), dtype=dtype),
                self._add(f"{name}/.drop", "DestroyResourceOp", private, ignore_lookup_error=True),
            )
        elif self._writes:
            self.shadows[name] = Shadow(
                Ref(self._add(f"{name}/.is_set", "IsVariableInitialized", live, dtype=dtype)),
                self._add(f"{name}/.fill", "Assign", private, self.locate(value), T=dtype, validate_shape=False),
                None,
            )

    def _after_write(self, writer: str, variable: str) -> None:
        if self._nested(writer).loops:
            self.written[variable] = value = Ref(writer, CONTROL)
            self.unseen.add(value)
            return
        name = f"{writer}/.wrote{len(self.outputs[writer])}"
        after = str(self.locate(Ref(writer, CONTROL)))
        self.written[variable] = value = self._read(name, variable, self.locate(Ref(variable)), after)
        self.outputs[writer].append(value)
        self.variable_of[value] = variable
        self._measure(value, writer)


def owner(ref: Ref) -> str:
    """The node of the model that gives `ref`, which may be the value of a variable."""
    name, _, role = ref.node.rpartition("/.")
    return name if role.startswith(("value", "wrote")) else ref.node
