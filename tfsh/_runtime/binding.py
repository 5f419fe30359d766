"""The one binder: it fits values and attributes to an op or a function, or refuses them with its signature."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tfsh._errors import InputError, counted, listed, unknown
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.attr_documents import attr_document
from tfsh._graph.attrs import make_attr
from tfsh._graph.catalog import ports
from tfsh._graph.dtypes import DType, Shape, Spec
from tfsh._graph.functions import is_list
from tfsh._values.tensor import Tensor

Maker = Callable[[Spec, str], Tensor]  # a value that takes its dtype, if it is told one, from what it feeds
_WIDTH = ("bool", "int", "float", "complex")
_MOST_OUTPUTS = 100_000


class Given(NamedTuple):
    """One value, by name or by position. A list argument repeats its name."""

    name: str | None
    make: Maker
    typed: bool = False  # whether its dtype must be kept, unlike a literal's


def output_names(definition: protos.OpDef, attrs: fn.Attrs) -> list[str]:
    """A name for each tensor that is returned."""
    outputs = ports(definition, attrs, outputs=True)
    if len(outputs) > _MOST_OUTPUTS:
        raise InputError(f"{definition.name} would have more than {_MOST_OUTPUTS:,} outputs")
    return [f"{port.arg.name}:{port.at}" if is_list(port.arg) else port.arg.name for port in outputs]


class Callee:
    """An op, or a function whose last `captured` arguments come from the model and not from the caller."""

    def __init__(self, callee: protos.OpDef | protos.FunctionDef, captured: int = 0) -> None:
        self.function = callee if isinstance(callee, protos.FunctionDef) else None
        self.definition = callee.signature if isinstance(callee, protos.FunctionDef) else callee
        self.args = self.definition.input_arg[: len(self.definition.input_arg) - captured]
        self.noun = "input" if self.function is None else "argument"

    @property
    def usage(self) -> str:
        """'MatMul(a: T, b: T) → product: T'."""
        inputs, outputs = (
            ", ".join(f"{arg.name}: {fn.arg_type_text(arg)}" for arg in args)
            for args in (self.args, self.definition.output_arg)
        )
        return f"{self.definition.name}({inputs})" + (f" → {outputs}" if outputs else "")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Add the signature to any complaint about the input."""
        try:
            yield
        except InputError as error:
            hint = "\n".join(filter(None, [f"it is {self.usage}", error.hint]))
            raise InputError(error.message, hint, code=error.code) from None

    def bind(self, given: Sequence[Given], attrs: fn.Attrs) -> tuple[dict[str, protos.AttrValue], list[Tensor]]:
        """Every attribute, and a tensor for each input. Types and lengths that are not in `attrs` are inferred."""
        definition = self.definition
        declared = [each.name for each in definition.attr]
        with self.explaining():
            for key in attrs:
                if key not in declared:
                    raise unknown("attribute", key, declared, f"{definition.name} has {listed(declared) or 'none'}")
            values = self._sort(given)
            settled = fn.with_defaults(definition, {**self._inferred(values, attrs), **attrs})
            _check_attrs(definition, settled)
            inputs = []
            for position, arg in enumerate(self.args):
                types, shape = fn.arg_dtypes(arg, settled), self._shape(position)
                if len(types) != len(values[arg.name]):
                    raise InputError(f"{arg.name} takes {counted(len(types), 'tensor')}, not {len(values[arg.name])}")
                for dtype, each in zip(types, values[arg.name], strict=True):
                    inputs.append(each.make(Spec(dtype, shape), arg.name))
        return settled, inputs

    def _shape(self, position: int) -> Shape | None:
        return None if self.function is None else fn.arg_spec(self.function, position).shape

    def _sort(self, given: Sequence[Given]) -> dict[str, list[Given]]:
        """The values of each argument. Those without a name fill the other arguments in order."""
        args = {arg.name: arg for arg in self.args}
        found: dict[str, list[Given]] = {name: [] for name in args}
        for each in given:
            if each.name is None:
                continue
            if each.name not in args:
                raise self._unknown(each.name)
            if found[each.name] and not is_list(args[each.name]):
                raise InputError(f"{each.name} is given twice")
            found[each.name].append(each)
        rest = [each for each in given if each.name is None]
        free = [arg for arg in self.args if not found[arg.name]]
        for arg, count in zip(free, self._shares(free, len(rest), len(given)), strict=True):
            found[arg.name], rest = rest[:count], rest[count:]
        return found

    def _unknown(self, name: str) -> InputError:
        names = [arg.name for arg in self.args]
        if self.function is not None:
            return unknown("argument", name, names)
        return unknown("input or attribute", name, [*names, *(each.name for each in self.definition.attr)])

    def _shares(self, free: Sequence[protos.OpDef.ArgDef], values: int, given: int) -> list[int]:
        """How many of the unnamed `values` each free argument takes.

        An op's first list takes what is left over, in equal parts with the lists that must be as long. A function's
        arguments take one each, since nothing says which of its lists may be empty.
        """
        name = self.definition.name
        lists = [arg for arg in free if is_list(arg)] if self.function is None else []
        singles = [arg.name for arg in free if arg not in lists]
        spare = values - len(singles)
        if spare < 0:
            missing = singles[spare:]
            count, names = counted(len(missing), self.noun), listed(missing, 50)
            raise InputError(f"{name} lacks {count}: {names}" if self.function is None else f"{count} missing: {names}")
        if spare and not lists:
            raise InputError(f"{name} takes {counted(len(self.args), self.noun)}, not {given}")
        takers = [arg.name for arg in lists if arg is lists[0] or arg.number_attr == (lists[0].number_attr or None)]
        if spare and spare % len(takers):
            raise InputError(f"{listed(takers)} are lists of one length, which {spare} values cannot fill")
        return [spare // len(takers) if arg.name in takers else int(arg.name in singles) for arg in free]

    def _inferred(self, values: Mapping[str, list[Given]], known: fn.Attrs) -> dict[str, protos.AttrValue]:
        found: dict[str, object] = {}
        handles = []
        for arg in self.args:
            if arg.number_attr:
                found.setdefault(arg.number_attr, len(values[arg.name]))
            if arg.type_list_attr and arg.type_list_attr not in known:
                found.setdefault(arg.type_list_attr, [each.make(Spec(), arg.name).dtype for each in values[arg.name]])
            if arg.type == dtypes.RESOURCE.enum and self.function is None:
                handles += [each.make(Spec(dtypes.RESOURCE), arg.name) for each in values[arg.name]]
        holds = [spec.dtype for each in handles if (spec := getattr(each, "holds", None))]  # as eager variables know
        for each in self.definition.attr:
            if each.type != "type" or each.name in known:
                continue
            sharing = [(arg.name, one) for arg in self.args if arg.type_attr == each.name for one in values[arg.name]]
            if holds and each.name in ("dtype", "T"):  # an op on a variable works in the variable's dtype
                found[each.name] = holds[0]
            elif sharing:
                found[each.name] = _common_type(each, sharing)
        return {key: make_attr(value) for key, value in found.items()}


def _widest(types: Sequence[DType]) -> DType:
    """[2, 3] beside 0.5 means floats, and 1 beside an int64 means int64."""

    def width(dtype: DType) -> tuple[int, bool]:
        kind = _WIDTH.index(dtype.kind) if dtype.kind in _WIDTH else len(_WIDTH)
        return kind, dtype.name not in ("int32", "float32")

    return max(types, key=width)


def _common_type(attr: protos.OpDef.AttrDef, values: Sequence[tuple[str, Given]]) -> DType:
    """That of the values that have one. Literals take their own if it is allowed, and else the nearest that is."""
    typed = {each.make(Spec(), name).dtype: name for name, each in values if each.typed}
    if len(typed) > 1:
        described = " and ".join(f"{name} is {dtype}" for dtype, name in typed.items())
        raise InputError(f"{described}, but they share {attr.name}", f"--attr {attr.name}=DTYPE converts them")
    if typed:
        return next(iter(typed))
    natural = _widest([each.make(Spec(), name).dtype for name, each in values])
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
