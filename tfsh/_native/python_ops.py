"""Run a Python plugin, and register the ops in its OPS. docs/extending.md defines the interface."""

from __future__ import annotations

import inspect
import os
import re
import sys
import types
from typing import Any

from tfsh._native import arrays, definitions, kernels, registry
from tfsh._native.api import Failure, c_text, checked, lib

_NAME = re.compile(r"_?[A-Z][A-Za-z0-9_>]*")
_SPECS = ("attrs", "inputs", "outputs")


def _mistake(message: str) -> Failure:
    return Failure("INVALID_ARGUMENT", message)


def load(path: str, source: bytes, storage: dict[int, str]) -> None:
    """The library exits on a spec that it cannot parse, so the first worker to be asked this is an expendable one."""
    arrays.STORAGE.update(storage)
    ops = getattr(_run(path, source), "OPS", None)
    if not isinstance(ops, dict) or not ops:
        raise _mistake('it must define OPS, a dict from op name to class: OPS = {"MyOp": MyOp}')
    known, implemented = definitions.by_op(registry.ops()), definitions.by_op(registry.kernels())
    for name, kind in ops.items():
        _check(name, kind)
        declares = any(hasattr(kind, each) for each in _SPECS)
        if name not in known and not declares:
            raise _mistake(f"the library has no op {name}, so its class needs inputs and outputs")
        if name in known and "CPU" in map(definitions.device_of, implemented.get(name, ())):
            raise Failure("ALREADY_EXISTS", f"the library already has {name}, with a CPU kernel")
        if name in known and declares:
            raise _mistake(f"the library already defines {name}: drop inputs, outputs and attrs to give it a kernel")
    for name in (name for name in ops if name not in known):
        _define(name, ops[name])
    known = definitions.by_op(registry.ops())
    for name, kind in ops.items():
        op = definitions.definition(known[name][0])
        _check_methods(op, kind)
        kernels.register(op, kind, path)


def _run(path: str, source: bytes) -> types.ModuleType:
    module = types.ModuleType(f"tfsh_plugin_{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look for it there
    sys.path.append(os.path.dirname(path))
    sys.stdout = sys.stderr  # which is not held back in a buffer
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        raise _mistake(kernels.retold(error, path)) from None
    return module


def _check(name: Any, kind: Any) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise _mistake(f"{name!r} is no name for an op, which is written in CamelCase")
    if not (isinstance(kind, type) and callable(getattr(kind, "compute", None))):
        raise _mistake(f"OPS[{name!r}] must be a class with a compute method")
    for field in _SPECS:
        specs = getattr(kind, field, ())
        if not (isinstance(specs, list | tuple) and all(isinstance(spec, str) and "\0" not in spec for spec in specs)):
            raise _mistake(f'{field} of {name} must be a list of strings, like ["x: float"]')
        for spec in specs if field != "attrs" else ():
            if re.search(r"[:*]\s*(Ref\s*\(|(resource|variant)\s*$)", spec):
                raise _mistake(f"{name} has {spec!r}, but a Python kernel cannot use resources, variants or references")


def _check_methods(op: definitions.Definition, kind: Any) -> None:
    calls = {"__init__": ["attrs"], "compute": [arg.name for arg in op.inputs]}
    for method, names in calls.items():
        function = inspect.getattr_static(kind, method, None)
        try:
            if inspect.isfunction(function):
                inspect.signature(function).bind("self", *names)
        except TypeError:
            raise _mistake(f"{op.name} needs {method}({', '.join(['self', *names])})") from None


def _define(name: str, kind: type) -> None:
    builder = lib.TF_NewOpDefinitionBuilder(c_text(name))
    adders = (
        lib.TF_OpDefinitionBuilderAddAttr,
        lib.TF_OpDefinitionBuilderAddInput,
        lib.TF_OpDefinitionBuilderAddOutput,
    )
    for field, add in zip(_SPECS, adders, strict=True):
        for spec in getattr(kind, field, ()):
            add(builder, c_text(spec))
    # Otherwise the optimiser may fold or merge its nodes, and each new set of fetches would get new instances.
    lib.TF_OpDefinitionBuilderSetIsStateful(builder, True)
    lib.TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, lib.TF_ShapeInferenceContextSetUnknownShape)
    checked(lib.TF_RegisterOpDefinition, builder)
