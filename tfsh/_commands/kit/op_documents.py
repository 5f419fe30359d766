"""Ops as documents."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tfsh._graph import functions as fn
from tfsh._graph.attrs import attr_document

if TYPE_CHECKING:
    from tfsh._graph import protos
    from tfsh._library.registry import Registry


def _argument(arg: protos.OpDef.ArgDef) -> dict[str, Any]:
    return {"name": arg.name, "type": f"ref({fn.arg_type_text(arg)})" if arg.is_ref else fn.arg_type_text(arg)}


def op_document(registry: Registry, name: str) -> dict[str, Any]:
    op = registry.ops[name]
    inferred = {key for arg in op.input_arg for key in (arg.type_attr, arg.number_attr, arg.type_list_attr)}
    kernels: dict[str, list[dict[str, Any]]] = {}
    for kernel in sorted(registry.kernels.get(name, ()), key=lambda each: each.device_type):
        constraints = {each.name: attr_document(each.allowed_values) or [] for each in kernel.constraint}
        kernels.setdefault(kernel.device_type, []).append({"constraints": constraints, "label": kernel.label})
    return {
        "name": name,
        "summary": op.summary,
        "stateful": op.is_stateful,
        "deprecated": op.deprecation.explanation if op.HasField("deprecation") else None,
        "inputs": list(map(_argument, op.input_arg)),
        "outputs": list(map(_argument, op.output_arg)),
        "attrs": [
            {
                "name": each.name,
                "type": each.type,
                "default": attr_document(each.default_value),
                "allowed": attr_document(each.allowed_values),
                "minimum": each.minimum if each.has_minimum else None,
                "inferred": each.name in inferred,
            }
            for each in op.attr
        ],
        "kernels": kernels,
    }
