"""Python values as the operands and attributes of a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfsh._errors import InputError
from tfsh._graph import protos
from tfsh._graph.attrs import make_attr
from tfsh._graph.dtypes import from_name
from tfsh._graph.functions import find_function, is_list
from tfsh._runtime.client import Client
from tfsh._tasks.compute.call import prepare_call
from tfsh._tasks.compute.operands import Operand
from tfsh._values.cast import from_python
from tfsh._values.tensor import Tensor

Arguments = Sequence[object] | Mapping[str, object]


def call(
    client: Client, function: str, arguments: Arguments, attrs: Mapping[str, object], timeout: float | None
) -> Mapping[str, Tensor]:
    signature = find_function(function, client.model.functions).signature
    kinds = {each.name: each.type for each in signature.attr}
    settled = {key: make_attr(_attribute(kinds.get(key, ""), value)) for key, value in attrs.items()}
    work = prepare_call(client, signature.name, _operands(signature, arguments), settled, timeout=timeout)
    return work.run().results


def _operands(signature: protos.OpDef, arguments: Arguments) -> list[Operand]:
    """A Python list is several operands where the function takes a list of tensors, and one anywhere else."""
    lists = {arg.name for arg in signature.input_arg if is_list(arg)}
    names = [*(arg.name for arg in signature.input_arg), None]  # a value past the last name is refused by the binder
    named = arguments.items() if isinstance(arguments, Mapping) else zip(names, arguments, strict=False)
    operands = []
    for name, value in named:
        for each in value if name in lists and isinstance(value, (list, tuple)) else [value]:
            operands.append(Operand(name, partial(from_python, each)))
    return operands


def _attribute(kind: str, value: Any) -> object:
    """The value of an attribute whose type, in an op's definition, is `kind`."""
    if kind.startswith("list("):
        return [_attribute(kind[5:-1], each) for each in value]
    if kind == "type":
        return from_name(getattr(value, "name", None) or getattr(value, "__name__", None) or str(value))
    if not isinstance(value, (bool, int, float, str, bytes)):
        raise InputError(f"an attribute is a dtype, number, bool or string, or a list of those, not {value!r}")
    return float(value) if kind == "float" else value
