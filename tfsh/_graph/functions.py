"""Inspect a graph's functions: which calls which, their names, and the types of their arguments."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from tfsh._errors import InputError, listed, unknown_name_error
from tfsh._graph import dtypes, protos
from tfsh._graph.attrs import attr
from tfsh._graph.dtypes import DType, TensorSpec
from tfsh._graph.graph import CALLS

Functions = Mapping[str, "protos.FunctionDef"]
Attrs = Mapping[str, "protos.AttrValue"]
OpLookup = Callable[[str], "protos.OpDef | None"]

# Scanning every attribute of every node is slow, and these never hold a function.
_PLAIN_OPS = frozenset(
    {"Const", "Identity", "Placeholder", "ReadVariableOp", "VarHandleOp", "NoOp", "AddV2", "Mul", "Shape", "Size"}
)


class CustomGradient(NamedTuple):
    """A tf.custom_gradient that was saved with a model."""

    function: str
    captures: list[str]  # tensors of the function that uses it
    has_gradient: list[bool]  # for each input of its IdentityN, whether a gradient is returned


def called_function(node: protos.NodeDef, functions: Functions) -> str | None:
    """Return the name of the function that `node` calls, or None if it is not a plain call."""
    if node.op in CALLS:
        return attr(node, "f").func.name
    return node.op if node.op in functions else None


def is_marked_compiled(holder: protos.NodeDef | protos.FunctionDef) -> bool:
    """Return whether a call or a function has the attribute that jit_compile=True sets."""
    return attr(holder, "_XlaMustCompile").b


def is_compiled(node: protos.NodeDef, functions: Functions) -> bool:
    """Return whether the node is a call that XLA must compile, because it or its function is marked jit_compile."""
    name = called_function(node, functions) or ""
    return name in functions and (is_marked_compiled(node) or is_marked_compiled(functions[name]))


def referenced_functions(node: protos.NodeDef, functions: Functions) -> Iterator[str]:
    """Yield every function that `node` may call directly, including branches, loop bodies and dataset maps."""
    op = node.op
    if op in functions:
        yield op
    if op not in _PLAIN_OPS:
        for key, value in node.attr.items():
            kind = value.WhichOneof("value")
            if kind in ("func", "list") and not key.startswith("_"):
                references = [value.func] if kind == "func" else value.list.func
                yield from (each.name for each in references if each.name)


def reachable_functions(nodes: Iterable[protos.NodeDef], functions: Functions) -> list[str]:
    """Return the functions that `nodes` may call at any depth, including any that are missing from `functions`."""
    found: dict[str, None] = {}
    stack = [nodes]
    while stack:
        for node in stack.pop():
            for name in referenced_functions(node, functions):
                if name not in found:
                    found[name] = None
                    stack.append(functions[name].node_def if name in functions else ())
    return list(found)


def with_bodies(nodes: Iterable[protos.NodeDef], functions: Functions) -> list[protos.NodeDef]:
    """Return `nodes`, followed by the nodes of every function that they may call at any depth."""
    top = list(nodes)
    names = reachable_functions(top, functions) if functions else []
    return top + [node for name in names if name in functions for node in functions[name].node_def]


def find_recursion(names: Iterable[str], functions: Functions) -> list[str] | None:
    """Return a cycle of plain calls that is reachable from one of the functions `names`, or None."""
    finished: set[str] = set()
    path: dict[str, Iterator[str | None]] = {"": iter(names)}
    while path:
        for name in path[next(reversed(path))]:
            if name and name in path:
                chain = list(path)
                return [*chain[chain.index(name) :], name]
            if name and name in functions and name not in finished:
                path[name] = (called_function(node, functions) for node in functions[name].node_def)
                break
        else:
            finished.add(path.popitem()[0])
    return None


def refuse_recursion(nodes: Iterable[protos.NodeDef], functions: Functions) -> None:
    """Raise InputError if `nodes` reach a recursive function, as importing one overflows TensorFlow's stack."""
    if not find_recursion(functions, functions):
        return
    if chain := find_recursion(reachable_functions(nodes, functions), functions):
        hint = "TensorFlow crashes on recursive calls; rewrite the function as a loop"
        raise InputError(f"function {chain[0]} is recursive: {' → '.join(chain)}", hint)


def short_name(name: str) -> str:
    """Return a tf.function's name without the prefix and number that tracing adds: '__inference_f_1240' gives 'f'."""
    return re.sub(r"^__(?:inference|forward)_(.+?)_\d+$", r"\1", name)


def name_stem(name: str) -> str:
    """Like `short_name`, but also for branches and loop bodies: 'while_body_12_grad_40' gives 'while_body_grad'."""
    return re.sub(r"_\d+(?=$|_grad|_rewritten)", "", short_name(name))


def find_function(name: str, functions: Functions) -> protos.FunctionDef:
    """Return the function with this full or short name. Raise InputError if there is none, or more than one."""
    if name in functions:
        return functions[name]
    matches = [each for each in functions if short_name(each) == name]
    if len(matches) > 1:
        raise InputError(f"{name!r} could be any of {len(matches)} functions", f"candidates: {listed(matches)}")
    if not matches:
        raise unknown_name_error(
            "function", name, functions, "`funcs` lists them" if functions else "the model has no functions"
        )
    return functions[matches[0]]


def with_defaults(signature: protos.OpDef, attrs: Attrs) -> dict[str, protos.AttrValue]:
    """Return `attrs`, plus the default value of each attribute of `signature` that they leave out."""
    return {**{each.name: each.default_value for each in signature.attr if each.HasField("default_value")}, **attrs}


def is_list(arg: protos.OpDef.ArgDef) -> bool:
    """Return whether the argument stands for a list of tensors."""
    return bool(arg.number_attr or arg.type_list_attr)


def arg_dtypes(arg: protos.OpDef.ArgDef, attrs: Attrs) -> list[DType | None]:
    """Return the dtype of each tensor that an argument stands for, with None where `attrs` does not determine it."""
    if arg.type_list_attr:
        known = arg.type_list_attr in attrs
        return [dtypes.from_enum(each) for each in attrs[arg.type_list_attr].list.type] if known else [None]
    enum = arg.type or (attrs[arg.type_attr].type if arg.type_attr in attrs else 0)
    count = attrs[arg.number_attr].i if arg.number_attr in attrs else 1
    return [dtypes.from_enum(enum) if enum else None] * min(count, 1 << 20)


def arg_type_text(arg: protos.OpDef.ArgDef) -> str:
    """Format an argument's type, like 'float32', 'T', 'N × T' or 'list(Tin)'."""
    if arg.type_list_attr:
        return f"list({arg.type_list_attr})"
    one = arg.type_attr or dtypes.from_enum(arg.type).name
    return f"{arg.number_attr} × {one}" if arg.number_attr else one


def arg_spec(function: protos.FunctionDef, position: int) -> TensorSpec:
    """Return an argument's dtype, if that is fixed, and the shape that it was traced with."""
    shapes = attr(function, "_input_shapes").list.shape
    enum = function.signature.input_arg[position].type
    shape = dtypes.shape_of(shapes[position]) if position < len(shapes) else None
    return TensorSpec(dtypes.from_enum(enum) if enum else None, shape)
