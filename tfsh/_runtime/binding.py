"""Fit values and attributes to an op's definition. Whatever does not fit is refused here, with the op's signature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfsh._errors import InputError, counted, listed, unknown
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr_document, make_attr
from tfsh._graph.dtypes import DType, Spec
from tfsh._runtime.eager.context import Operation
from tfsh._runtime.eager.guards import refuse_fatal
from tfsh._runtime.eager.handles import Held
from tfsh._runtime.session.call import Maker, widest

_GRAPH_ONLY = frozenset(
    {"Enter", "Exit", "NextIteration", "Switch", "Merge", "LoopCond", "ControlTrigger", "XlaReplicaId"}
)


class Given(NamedTuple):
    name: str | None
    make: Maker
    typed: bool  # whether it has a dtype of its own, unlike a literal


def is_list(arg: protos.OpDef.ArgDef) -> bool:
    return bool(arg.number_attr or arg.type_list_attr)


def usage(definition: protos.OpDef) -> str:
    """'MatMul(a: T, b: T) → product: T'."""
    inputs, outputs = (
        ", ".join(f"{arg.name}: {fn.arg_type_text(arg)}" for arg in args)
        for args in (definition.input_arg, definition.output_arg)
    )
    return f"{definition.name}({inputs})" + (f" → {outputs}" if outputs else "")


def refuse_unrunnable(definition: protos.OpDef) -> None:
    name = definition.name
    if any(arg.is_ref for arg in [*definition.input_arg, *definition.output_arg]):
        hint = f"use its resource version; `ops '*{name.removesuffix('V2')}*'` may find it"
        raise InputError(f"{name} works on references, which only a graph has", hint, code="UNIMPLEMENTED")
    if name.startswith("_") or name in _GRAPH_ONLY:
        raise InputError(f"{name} means something only inside a graph", code="UNIMPLEMENTED")
    if name == "Abort":
        raise InputError("Abort would end the library", "`reset --restart` restarts it")


def bind(definition: protos.OpDef, given: Sequence[Given], attrs: fn.Attrs) -> Operation:
    """Type and length attributes that are not in `attrs` are inferred."""
    try:
        refuse_unrunnable(definition)
        sorted_out = _sort(definition, given)
        settled = fn.with_defaults(definition, {**_inferred(definition, sorted_out, attrs), **attrs})
        _check_attrs(definition, settled)
        inputs = []
        for arg in definition.input_arg:
            types, values = fn.arg_dtypes(arg, settled), sorted_out[arg.name]
            if len(types) != len(values):
                raise InputError(f"{arg.name} takes {counted(len(types), 'tensor')}, not {len(values)}")
            inputs += [each.make(Spec(dtype), arg.name) for dtype, each in zip(types, values, strict=True)]
        refuse_fatal(operation := Operation(definition, settled, inputs))
    except InputError as error:
        raise with_usage(error, definition) from None
    return operation


def with_usage(error: InputError, definition: protos.OpDef) -> InputError:
    return InputError(
        error.message, "\n".join(filter(None, [f"it is {usage(definition)}", error.hint])), code=error.code
    )


def _sort(definition: protos.OpDef, given: Sequence[Given]) -> dict[str, list[Given]]:
    """By input. Values without a name fill the other inputs in order, and a list takes what is left over."""
    args = {arg.name: arg for arg in definition.input_arg}
    found: dict[str, list[Given]] = {name: [] for name in args}
    for each in given:
        if each.name is not None:
            if each.name not in args:
                raise unknown("input or attribute", each.name, [*args, *(attr.name for attr in definition.attr)])
            if found[each.name] and not is_list(args[each.name]):
                raise InputError(f"{each.name} is given twice")
            found[each.name].append(each)
    rest = [each for each in given if each.name is None]
    free = [arg for arg in args.values() if not found[arg.name]]
    lists = [arg for arg in free if is_list(arg)]
    takers = [arg.name for arg in lists if arg is lists[0] or arg.number_attr == (lists[0].number_attr or None)]
    spare = len(rest) - (len(free) - len(lists))
    if spare < 0:
        missing = [arg.name for arg in free if not is_list(arg)][spare:]
        raise InputError(f"{definition.name} lacks {counted(len(missing), 'input')}: {listed(missing, 50)}")
    if spare and not lists:
        raise InputError(f"{definition.name} takes {counted(len(args), 'input')}, not {len(given)}")
    if spare and spare % len(takers):
        raise InputError(f"{listed(takers)} are lists of one length, which {spare} values cannot fill")
    for arg in free:
        count = spare // len(takers) if arg.name in takers else int(not is_list(arg))
        found[arg.name], rest = rest[:count], rest[count:]
    return found


def _inferred(
    definition: protos.OpDef, values: Mapping[str, list[Given]], known: fn.Attrs
) -> dict[str, protos.AttrValue]:
    found: dict[str, object] = {}
    variables = []
    for arg in definition.input_arg:
        if arg.number_attr:
            found.setdefault(arg.number_attr, len(values[arg.name]))
        if arg.type_list_attr and arg.type_list_attr not in known:
            found.setdefault(arg.type_list_attr, [each.make(Spec(), arg.name).dtype for each in values[arg.name]])
        if arg.type == dtypes.RESOURCE.enum:
            variables += [each.make(Spec(dtypes.RESOURCE), arg.name) for each in values[arg.name]]
    holds = [each.holds.dtype for each in variables if isinstance(each, Held) and each.holds]
    for each in definition.attr:
        if each.type == "type" and each.name not in known:
            sharing = [
                (arg.name, v) for arg in definition.input_arg if arg.type_attr == each.name for v in values[arg.name]
            ]
            if holds and each.name in ("dtype", "T"):
                found[each.name] = holds[0]
            elif sharing:
                found[each.name] = _common_type(each, sharing)
    return {key: make_attr(value) for key, value in found.items()}


def _common_type(attr: protos.OpDef.AttrDef, values: Sequence[tuple[str, Given]]) -> DType:
    """That of the values that have one. Literals take their own if it is allowed, and else the nearest that is."""
    typed = {each.make(Spec(), name).dtype: name for name, each in values if each.typed}
    if len(typed) > 1:
        described = " and ".join(f"{name} is {dtype}" for dtype, name in typed.items())
        raise InputError(f"{described}, but they share {attr.name}", f"--attr {attr.name}=DTYPE converts them")
    if typed:
        return next(iter(typed))
    natural = widest([each.make(Spec(), name).dtype for name, each in values])
    allowed = [dtypes.from_enum(each) for each in attr.allowed_values.list.type]
    wider = {"int": ["int64", "float32", "float64", "complex64"], "float": ["float64", "complex64"]}
    choices = [natural, *(dtypes.BY_NAME[name] for name in wider.get(natural.kind, ()))]
    if attr.default_value.type == dtypes.INT64.enum and natural == dtypes.INT32:
        return dtypes.INT64
    return next((each for each in choices if each in allowed), natural)


def _check_attrs(definition: protos.OpDef, attrs: fn.Attrs) -> None:
    lists = {arg.number_attr or arg.type_list_attr: arg.name for arg in definition.input_arg if is_list(arg)}
    for each in (each for each in definition.attr if each.name in attrs):
        value = attr_document(attrs[each.name])
        allowed = attr_document(each.allowed_values)
        items = value if isinstance(value, list) else [value]
        if allowed and (wrong := [item for item in items if item not in allowed]):
            raise InputError(f"{each.name} cannot be {wrong[0]}", f"{each.name} is one of: {listed(allowed, 30)}")
        if each.has_minimum and (size := len(value) if isinstance(value, list) else value) < each.minimum:
            if each.name in lists:
                raise InputError(f"{lists[each.name]} takes at least {counted(each.minimum, 'tensor')}, not {size}")
            what = (
                f"needs at least {counted(each.minimum, 'item')}" if items is value else f"is at least {each.minimum}"
            )
            raise InputError(f"{each.name} {what}, not {size}")
    if unset := [each for each in definition.attr if each.name not in attrs]:
        hint = "add " + " ".join(f"--attr {each.name}={each.type.upper()}" for each in unset)
        raise InputError(f"{definition.name} needs a value for {listed(each.name for each in unset)}", hint)
