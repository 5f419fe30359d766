"""Call a function of the library, as a node of the session's graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tfsh._cancel import Cancel
from tfsh._errors import InputError, counted, listed, unknown
from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._graph.attrs import make_attr, make_node, make_placeholder
from tfsh._graph.dtypes import DType, Spec
from tfsh._graph.graph import CONTROL, QUEUES, Graph, Ref
from tfsh._graph.rewrite.flatten import flatten
from tfsh._model.captures import captured
from tfsh._model.model import Model
from tfsh._runtime.session.session import Session
from tfsh._runtime.session.step import Step, may_block
from tfsh._runtime.session.traffic import traffic
from tfsh._values.tensor import Tensor

Maker = Callable[[Spec, str], Tensor]  # a value that takes its dtype, if it is told one, from what it feeds
_WIDTH = ("bool", "int", "float", "complex")
_MOST_OUTPUTS = 100_000


class Bound(NamedTuple):
    """A function with its attributes settled and its arguments converted."""

    function: protos.FunctionDef
    attrs: dict[str, protos.AttrValue]
    arguments: list[Tensor | Ref]  # a Ref is a captured node of the graph

    @property
    def outputs(self) -> list[str]:
        return output_names(self.function.signature, self.attrs)


def output_names(definition: protos.OpDef, attrs: fn.Attrs) -> list[str]:
    """A name for each tensor returned."""
    names = [
        f"{arg.name}:{at}" if arg.number_attr or arg.type_list_attr else arg.name
        for arg in definition.output_arg
        for at in range(len(fn.arg_dtypes(arg, attrs)))
    ]
    if len(names) > _MOST_OUTPUTS:
        raise InputError(f"{definition.name} would have more than {_MOST_OUTPUTS:,} outputs")
    return names


def usage(function: protos.FunctionDef, count: int | None = None) -> str:
    arguments = ", ".join(f"{arg.name}: {fn.arg_type_text(arg)}" for arg in function.signature.input_arg[:count])
    return f"{function.signature.name}({arguments})"


def bind(
    model: Model, name: str, given: Sequence[tuple[str | None, Maker]], attrs: Mapping[str, protos.AttrValue]
) -> Bound:
    """`given` is by name or by position; a list argument repeats its name. Type and length attributes are inferred."""
    function = fn.find_function(name, model.functions)
    signature = function.signature
    captures = captured(model, signature.name)
    count = len(signature.input_arg) - len(captures)
    own = {arg.name: arg for arg in signature.input_arg[:count]}
    hint = f"it is {usage(function, count)}"
    makers: dict[str, list[Maker]] = {key: [] for key in own}
    free = (key for key in own if all(key != named for named, _ in given))
    for key, maker in given:
        key = key or next(free, None)
        if key is None:
            raise InputError(f"{signature.name} takes {counted(count, 'argument')}, not {len(given)}", hint)
        if key not in own:
            raise unknown("argument", key, own, hint)
        if makers[key] and not (own[key].number_attr or own[key].type_list_attr):
            raise InputError(f"{key} is given twice", hint)
        makers[key].append(maker)
    if missing := [key for key in own if not makers[key]]:
        raise InputError(f"{counted(len(missing), 'argument')} missing: {listed(missing, 50)}", hint)
    declared = [each.name for each in signature.attr]
    for key in attrs:
        if key not in declared:
            raise unknown("attribute", key, declared, f"{signature.name} has {listed(declared) or 'none'}")
    settled = fn.with_defaults(signature, {**_inferred(own, makers, attrs), **attrs})
    if unset := [key for key in declared if key not in settled]:
        raise InputError(f"{signature.name} needs a value for {listed(unset)}", f"add --attr {unset[0]}=...")
    arguments: list[Tensor | Ref] = []
    for position, (key, arg) in enumerate(own.items()):
        types = fn.arg_dtypes(arg, settled)
        if len(types) != len(makers[key]):
            raise InputError(f"{key} takes {counted(len(types), 'tensor')}, not {len(makers[key])}", hint)
        shape = fn.arg_spec(function, position).shape
        arguments += [maker(Spec(dtype, shape), key) for dtype, maker in zip(types, makers[key], strict=True)]
    return Bound(function, settled, [*arguments, *captures])


def widest(types: Sequence[DType]) -> DType:
    """[2, 3] beside 0.5 means floats, and 1 beside an int64 means int64."""
    return max(
        types,
        key=lambda each: (_WIDTH.index(each.kind) if each.kind in _WIDTH else 9, each.name not in ("int32", "float32")),
    )


def _inferred(
    args: Mapping[str, protos.OpDef.ArgDef], makers: Mapping[str, list[Maker]], known: fn.Attrs
) -> dict[str, protos.AttrValue]:
    found: dict[str, object] = {}
    for key, arg in args.items():
        if arg.number_attr:
            found[arg.number_attr] = len(makers[key])
        if arg.type_list_attr and arg.type_list_attr not in known:
            found[arg.type_list_attr] = [maker(Spec(), key).dtype for maker in makers[key]]
    for attr in {arg.type_attr for arg in args.values() if arg.type_attr}.difference(known):
        types = [
            maker(Spec(), key).dtype for key, arg in args.items() if arg.type_attr == attr for maker in makers[key]
        ]
        found[attr] = widest(types)
    return {key: make_attr(value) for key, value in found.items()}


def call(session: Session, bound: Bound, cancel: Cancel) -> dict[str, Tensor]:
    name, model = bound.function.signature.name, session.model
    tensors = [each for each in bound.arguments if isinstance(each, Tensor)]

    def add() -> Step:
        scope = session.scope()
        feeds = [make_placeholder(f"{scope}arg{at}", each.dtype) for at, each in enumerate(tensors)]
        captures = [each for each in bound.arguments if isinstance(each, Ref)]
        # With the function as the op type, a faulty body is refused on import rather than in the live session.
        node = make_node(f"{scope}call", name, [*(feed.name for feed in feeds), *captures], bound.attrs)
        fetches = [Ref(node.name, at) for at in range(len(bound.outputs))]
        if name in model.defined:  # a graph cannot take a second definition of a name, so it gets only the body
            graph = Graph({node.name: node}, model.whole.functions)
            flat = flatten(graph, [Ref(node.name, CONTROL)], session.registry().ops.get)
            session.extend([*feeds, *flat.nodes.values()])
            fetches = [flat.ref(ref) for ref in fetches]
        else:
            session.extend([*feeds, node])
        blocks = may_block(each.op for each in fn.with_bodies([node], model.functions))
        return Step(session, [Ref(feed.name) for feed in feeds], fetches, [] if fetches else [node.name], blocks)

    key = (
        call,
        name,
        bound.function.SerializeToString(deterministic=True) if name in model.defined else None,
        *(each for each in bound.arguments if isinstance(each, Ref)),
        *(each.dtype for each in tensors),
        *((key, value.SerializeToString()) for key, value in sorted(bound.attrs.items())),
    )
    step = session.once(key, add)
    queues = [ref.node for ref in bound.arguments if isinstance(ref, Ref) and model.graph.ops.get(ref.node) in QUEUES]
    session.used = True
    with traffic(session).using([(queue, way) for queue in queues for way in ("enqueue", "dequeue")]):
        return dict(zip(bound.outputs, step.run(tensors, cancel), strict=True))
