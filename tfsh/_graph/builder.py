"""Build graph nodes. All code that adds nodes to a graph goes through here.

`GraphBuilder.node` adds a node exactly as given, and needs no op definitions. Calling the builder itself needs a
catalog: it infers type and length attributes from the operands, and turns numbers into constants.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from tfsh._errors import InputError
from tfsh._graph import dtypes, protos
from tfsh._graph.attrs import make_attr, shape_proto
from tfsh._graph.catalog import OpCatalog
from tfsh._graph.dtypes import DType, Shape
from tfsh._graph.functions import is_list
from tfsh._graph.graph import TensorRef, parse_ref, source_node

Input = TensorRef | str  # a tensor, or the text of one of a node's inputs
Operand = TensorRef | float | list[int] | list[TensorRef]  # a list of Refs fills a list input
Scalar = bool | int | float | str | bytes

# TensorFlow's shared_name for a variable that is reference-counted, and so is never shared.
ANONYMOUS_SHARED_NAME = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

# The field of a TensorProto that holds each dtype. A constant of any other dtype is cast from one of these.
_VALUE_FIELDS = {
    dtypes.BOOL: "bool_val",
    dtypes.INT32: "int_val",
    dtypes.INT64: "int64_val",
    dtypes.FLOAT32: "float_val",
    dtypes.FLOAT64: "double_val",
    dtypes.STRING: "string_val",
}


class GraphBuilder:
    """Adds nodes to the existing nodes `base`. The names of the new nodes start with `scope`.

    Every method that adds a node returns its first output, and takes two keywords. `name` is appended to the scope;
    without it the node gets a unique name. `after` lists its control dependencies, as nodes or as tensors.
    """

    def __init__(
        self, scope: str = "", base: Mapping[str, protos.NodeDef] | None = None, catalog: OpCatalog | None = None
    ) -> None:
        self.scope = scope
        self.catalog = catalog or OpCatalog(lambda op: None)
        self.nodes = dict(base or {})  # the base and the new nodes
        self._new: dict[str, None] = {}
        self._numbers = itertools.count()
        self._types: dict[str, list[DType]] = {}

    @property
    def new_nodes(self) -> list[protos.NodeDef]:
        """The nodes that were added or replaced, in the order in which that happened."""
        return [self.nodes[name] for name in self._new]

    def name(self, stem: str) -> str:
        """Return an unused node name in this builder's scope."""
        stem = stem.lstrip("_").replace(">", "_")  # an op's name may have these, and a node's may not
        while (name := f"{self.scope}{stem}_{next(self._numbers)}") in self.nodes:
            pass
        return name

    def add(self, node: protos.NodeDef) -> TensorRef:
        """Add a complete NodeDef. It replaces any node of the same name."""
        name = node.name
        self.nodes[name] = node
        self._new[name] = None
        self._types.pop(name, None)
        return TensorRef(name)

    def node(
        self,
        op: str,
        *inputs: Input,
        name: str | None = None,
        after: Iterable[Input] = (),
        attrs: Mapping[str, object] | None = None,
        **more: object,
    ) -> TensorRef:
        """Add a node with exactly these inputs and attributes."""
        controls = dict.fromkeys(
            f"^{each.node if isinstance(each, TensorRef) else source_node(each)}" for each in after
        )
        full_name = self.name(op) if name is None else self.scope + name
        node = protos.NodeDef(name=full_name, op=op, input=[*map(str, inputs), *controls])
        for key, value in {**(attrs or {}), **more}.items():
            if isinstance(value, DType):  # the commonest kind, which is worth setting directly
                node.attr[key].type = cast("Any", value.enum)
            else:
                node.attr[key].CopyFrom(make_attr(value))
        return self.add(node)

    def placeholder(self, dtype: DType, shape: Shape | None = None, *, name: str | None = None) -> TensorRef:
        """Add a Placeholder. With no shape, it accepts any."""
        return self.node("Placeholder", name=name, dtype=dtype, shape=shape_proto(shape))

    def tensor(self, value: protos.TensorProto, *, name: str | None = None, after: Iterable[Input] = ()) -> TensorRef:
        """Add a Const that holds a TensorProto."""
        return self.node("Const", name=name, after=after, dtype=dtypes.from_enum(value.dtype), value=value)

    def constant(
        self,
        value: Scalar | Sequence[Scalar],
        dtype: DType = dtypes.INT32,
        *,
        name: str | None = None,
        after: Iterable[Input] = (),
    ) -> TensorRef:
        """Add a scalar constant, or a vector if `value` is a list or a tuple. An empty vector may have any dtype."""
        is_vector = isinstance(value, list | tuple)
        items = list(cast("Sequence[Scalar]", value)) if is_vector else [cast("Scalar", value)]
        if items and dtype not in _VALUE_FIELDS:
            wide = dtypes.INT64 if dtype.kind == "int" else dtypes.FLOAT64
            return self.node("Cast", self.constant(value, wide, after=after), name=name, SrcT=wide, DstT=dtype)
        shape = shape_proto((len(items),) if is_vector else ())
        tensor = protos.TensorProto(dtype=cast("Any", dtype.enum), tensor_shape=shape)
        for item in items:
            content = item.encode(errors="surrogateescape") if isinstance(item, str) else item
            getattr(tensor, _VALUE_FIELDS[dtype]).append(content)
        return self.tensor(tensor, name=name, after=after)

    def identity(
        self, value: Input, dtype: DType | None, *, name: str | None = None, after: Iterable[Input] = ()
    ) -> TensorRef:
        """Add an Identity, to rename or delay a tensor. Its T attribute is left out if the dtype is unknown."""
        return self.node("Identity", value, name=name, after=after, attrs={"T": dtype} if dtype else None)

    def group(self, after: Iterable[Input], *, name: str | None = None) -> TensorRef:
        """Add a NoOp that waits for all of `after`, like tf.group."""
        return self.node("NoOp", name=name, after=after)

    def variable(self, dtype: DType, shared_name: str, *, name: str | None = None) -> TensorRef:
        """Add the handle of a resource variable that accepts values of any shape."""
        return self.node("VarHandleOp", name=name, dtype=dtype, shape=shape_proto(None), shared_name=shared_name)

    def private_variable(self, value: TensorRef, dtype: DType | None = None) -> TensorRef:
        """Add a variable that each run creates anew with the value `value`, and return its handle."""
        dtype = dtype or self.dtype(value)
        handle = self.variable(dtype, ANONYMOUS_SHARED_NAME)
        return self.identity(handle, dtypes.RESOURCE, after=[self.assign(handle, value, dtype)])

    def read(self, handle: Input, dtype: DType, *, name: str | None = None, after: Iterable[Input] = ()) -> TensorRef:
        """Add a read of the resource variable `handle`."""
        return self.node("ReadVariableOp", handle, name=name, after=after, dtype=dtype)

    def assign(
        self, handle: Input, value: Input, dtype: DType, *, name: str | None = None, after: Iterable[Input] = ()
    ) -> TensorRef:
        """Add an assignment of `value` to the resource variable `handle`."""
        return self.node("AssignVariableOp", handle, value, name=name, after=after, dtype=dtype)

    def inputs(self, name: str) -> list[TensorRef]:
        """Return a node's data inputs."""
        return [parse_ref(text) for text in self.nodes[name].input[:] if text[:1] != "^"]

    # The methods below need the catalog.

    def definition(self, op: str) -> protos.OpDef:
        """Return the definition of `op`. Raise InputError if the catalog lacks it."""
        definition = self.catalog(op)
        if definition is None:
            raise InputError(f"the library has no op {op}", "load its op library with --plugin", code="NOT_FOUND")
        return definition

    def attrs(self, node: protos.NodeDef) -> dict[str, protos.AttrValue]:
        """Return the node's value, or else the default, for each attribute that its op declares."""
        return {each.name: node.attr.get(each.name, each.default_value) for each in self.definition(node.op).attr}

    def output_dtypes(self, name: str) -> list[DType]:
        """Return the dtypes of a node's outputs."""
        if name not in self._types:
            node = self.nodes[name]
            self.definition(node.op)
            self._types[name] = [dtype or dtypes.from_enum(0) for dtype in self.catalog.output_dtypes(node)]
        return self._types[name]

    def dtype(self, ref: TensorRef) -> DType:
        """Return a tensor's dtype, according to the definition of its op."""
        return self.output_dtypes(ref.node)[ref.output]

    def outputs(self, name: str) -> list[TensorRef]:
        """Return all the output tensors of a node."""
        return [TensorRef(name, index) for index in range(len(self.output_dtypes(name)))]

    def cast(self, ref: TensorRef, dtype: DType) -> TensorRef:
        """Return `ref` as `dtype`, adding a Cast only if it has another dtype."""
        return ref if self.dtype(ref) == dtype else self("Cast", ref, DstT=dtype)

    def __call__(
        self,
        op: str,
        *operands: Operand,
        name: str | None = None,
        after: Iterable[Input] = (),
        like: protos.NodeDef | None = None,
        **settings: object,
    ) -> TensorRef:
        """Add a node with one operand for each of the op's arguments, and infer the attributes that they imply.

        Attributes that both ops have, other than types, are copied from the node `like`. Constants made for the
        operands also wait for `after`, which puts them in the same loop frame.
        """
        definition, after = self.definition(op), list(after)
        attrs: dict[str, protos.AttrValue] = {}
        if like is not None:
            shared = self.attrs(like)
            for each in definition.attr:
                if each.name in shared and each.type != "type":
                    attrs[each.name] = shared[each.name]
        for key, value in settings.items():
            attrs[key] = make_attr(value)
        pairs = list(zip(definition.input_arg, operands, strict=True))
        for arg, operand in pairs:
            self._infer_attrs(arg, operand, attrs)
        inputs: list[TensorRef] = []
        for arg, operand in pairs:
            if is_list(arg):
                inputs += cast("list[TensorRef]", operand)
            elif isinstance(operand, TensorRef):
                inputs.append(operand)
            else:
                enum = arg.type or attrs.setdefault(arg.type_attr, make_attr(dtypes.INT32)).type
                inputs.append(self.constant(cast("list[int]", operand), dtypes.from_enum(enum), after=after))
        return self.node(op, *inputs, name=name, after=after, attrs=attrs)

    def _infer_attrs(self, arg: protos.OpDef.ArgDef, operand: Operand, attrs: dict[str, protos.AttrValue]) -> None:
        """Add to `attrs` the type and length attributes that `operand` implies for the argument `arg`."""
        if arg.type_list_attr:
            attrs[arg.type_list_attr] = make_attr([self.dtype(ref) for ref in cast("list[TensorRef]", operand)])
            return
        if arg.number_attr:
            refs = cast("list[TensorRef]", operand)
            attrs[arg.number_attr] = make_attr(len(refs))
        else:
            refs = [operand] if isinstance(operand, TensorRef) else []
        if refs and arg.type_attr and arg.type_attr not in attrs:
            attrs[arg.type_attr] = make_attr(self.dtype(refs[0]))


def copy_node(node: protos.NodeDef) -> protos.NodeDef:
    """Return a copy of a node, which can be edited without changing the graph that it came from."""
    copy = protos.NodeDef()
    copy.CopyFrom(node)
    return copy
