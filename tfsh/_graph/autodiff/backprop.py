"""Walk a graph backwards, one node at a time.

TF_AddGradients on a whole graph stops at any op without a gradient, even one that only computes a shape, and does not
say which node that was. So it is asked about each kind of node once, on a graph of that node alone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.attrs import make_attr
from tfsh._graph.autodiff.builder import GradientBuilder
from tfsh._graph.autodiff.rules import REWRITES, RULES, Site
from tfsh._graph.builder import Builder
from tfsh._graph.dtypes import INT32, DType, from_enum
from tfsh._graph.graph import Ref, parse_ref

# Their results are constant nearly everywhere.
_FLAT = frozenset(
    """StopGradient ZerosLike OnesLike Floor Ceil Round Rint FloorDiv TruncateDiv Range OneHot TensorListReserve
    EmptyTensorList""".split()  # noqa: SIM905
)


def differentiable(dtype: DType) -> bool:
    """The gradient of a variable's handle is that of its value, and that of a TensorList is a list."""
    return dtype.kind in ("float", "complex", "opaque")


def influenced(b: GradientBuilder, order: Iterable[str], xs: Iterable[Ref], cut: Collection[Ref] = ()) -> set[Ref]:
    """`xs`, and the tensors among the nodes `order` that vary smoothly with them."""
    users: dict[Ref, list[str]] = {}
    for name in order:
        for ref in b.inputs(name):
            users.setdefault(ref, []).append(name)
    found = set(xs)
    waiting = list(found)
    while waiting:
        for name in users.get(waiting.pop(), ()):
            op, outputs = b.nodes[name].op, b.outputs(name)
            if op == "IdentityN" and "_gradient_op_type" not in b.nodes[name].attr:
                outputs = [y for x, y in zip(b.inputs(name), outputs, strict=True) if x in found]
            new = [ref for ref in outputs if ref not in found and ref not in cut and differentiable(b.dtype(ref))]
            if op not in _FLAT:
                found.update(new)
                waiting += new
    return found


def backprop(
    b: GradientBuilder, seeds: Iterable[tuple[Ref, Ref | None]], xs: Sequence[Ref], cut: Collection[Ref] = ()
) -> list[Ref | None]:
    """The gradient at each of `xs`, given pairs of a tensor and its gradient. Nothing flows back past `cut`."""
    arriving: dict[Ref, list[Ref]] = {}
    for y, dy in seeds:
        if dy is not None:
            arriving.setdefault(y, []).append(dy)
    order = b.graph.needed(list(arriving), cut)
    varying = influenced(b, order, xs, cut)

    def total(ref: Ref) -> Ref | None:
        if len(arriving.get(ref, ())) > 1:
            arriving[ref] = [b("AddN", arriving[ref])]
        return arriving[ref][0] if ref in arriving else None

    outer = b.origin
    for name in reversed(order):
        inputs = b.inputs(name)
        if wanted := [at for at, ref in enumerate(inputs) if ref in varying]:
            b.origin = b.origins.get(name) or name
            outputs = b.outputs(name)
            dys = [total(ref) if ref in varying and ref not in cut else None for ref in outputs]
            if any(dys) and b.nodes[name].op not in _FLAT:
                dxs = _gradients(b, Site(b.nodes[name], inputs, outputs, dys, wanted))
                for at, dx in enumerate(dxs):
                    if dx is not None and at in wanted:
                        arriving.setdefault(inputs[at], []).append(dx)
    b.origin = outer
    return [total(ref) for ref in xs]


def tangent(b: GradientBuilder, y: Ref, seeds: Mapping[Ref, Ref], cut: Collection[Ref] = ()) -> Ref | None:
    """The Jacobian-vector product. Going back is linear in its upstream gradient, so going back over that gives it."""
    upstream = b("ZerosLike", y)
    dxs = backprop(b, [(y, upstream)], list(seeds), cut)
    pairs = [(dx, direction) for dx, direction in zip(dxs, seeds.values(), strict=True) if dx is not None]
    return backprop(b, pairs, [upstream], {*cut, upstream})[0]


def _gradients(b: GradientBuilder, site: Site) -> Sequence[Ref | None]:
    node = site.node
    if node.op in RULES:
        return RULES[node.op](b, site)
    if fn.called(node, b.functions):
        return RULES["PartitionedCall"](b, site)
    if node.op in REWRITES:
        copies = [b("Identity", ref) for ref in site.x]  # so that an input given twice counts as two
        outputs = REWRITES[node.op](b, site._replace(x=copies))
        if any(site.dys[len(outputs) :]):
            raise site.refusal(" through that output")
        return through(b, site, copies, outputs)
    return from_library(b, site)


def through(b: GradientBuilder, site: Site, inputs: Sequence[Ref], outputs: Sequence[Ref]) -> list[Ref | None]:
    """A node's gradients, by way of other nodes that compute the same `outputs` from stand-ins for its inputs."""
    found = backprop(b, zip(outputs, site.dys, strict=False), [inputs[at] for at in site.wanted], set(inputs))
    by_position = dict(zip(site.wanted, found, strict=True))
    return [by_position.get(at) for at in range(len(inputs))]


def _narrowed(b: GradientBuilder, site: Site) -> tuple[dict[str, protos.AttrValue], list[Ref]]:
    """With int32 for axes, sizes and indices. Given any other integer, the library's gradients fail or crash."""
    attrs, definition = b.attrs(site.node), b.library.ops[site.node.op]
    narrow = {
        each.name
        for each in definition.attr
        if each.type == "type"
        and INT32.enum in each.allowed_values.list.type
        and from_enum(attrs[each.name].type).kind == "int"
    }
    keys = [port.arg.type_attr for port in b.catalog.inputs(site.node)]
    attrs.update(dict.fromkeys(narrow.intersection(keys), make_attr(INT32)))
    return attrs, [b.cast(ref, INT32) if key in narrow else ref for key, ref in zip(keys, site.x, strict=True)]


def from_library(b: GradientBuilder, site: Site) -> list[Ref | None]:
    given = {at: dy for at, dy in enumerate(site.dys) if dy is not None}
    attrs, x = _narrowed(b, site)
    actual = {f"x{at}": ref for at, ref in enumerate(x)} | {f"dy{at}": ref for at, ref in given.items()}
    scratch = Builder()
    stand_ins = [scratch.placeholder(b.dtype(ref), name=name) for name, ref in actual.items()]
    scratch.node(site.node.op, *stand_ins[: len(x)], name="y", attrs=attrs)
    alone = protos.GraphDef(node=scratch.new)
    ys, dys = [Ref("y", at) for at in given], [Ref(f"dy{at}") for at in given]
    answer = b.library.gradients(alone, ys, [Ref(f"x{at}") for at in site.wanted], dys)
    if isinstance(answer, str):
        raise site.refusal(answer and f" with these types and attributes: {answer.splitlines()[0][:120]}")
    template, results = answer
    prefix = b.name(site.node.op)

    def here(ref: Ref) -> Ref:
        if ref.node in actual:
            return actual[ref.node] if ref.output == 0 else Ref(actual[ref.node].node, ref.output)
        return Ref(site.node.name if ref.node == "y" else prefix + ref.node[1:], ref.output)

    for node in template.node:
        if node.name.startswith("d/"):
            inputs = [here(parse_ref(text)) for text in node.input[:]]
            name = prefix.removeprefix(b.scope) + node.name[1:]
            b.origins[b.node(node.op, *inputs, name=name, attrs=b.attrs(node)).node] = b.origin
    by_position = dict(zip(site.wanted, results, strict=True))
    return [here(ref) if (ref := by_position.get(at)) else None for at in range(len(site.x))]
