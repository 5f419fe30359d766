"""What the library would refuse in one node, judged from its lists of ops, kernels and devices."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from tfsh._errors import counted, listed, nearest
from tfsh._graph import dtypes, protos
from tfsh._graph import functions as fn
from tfsh._graph.dtypes import DType
from tfsh._graph.op_sources import likely_source, needed_runtime
from tfsh._model.model import Model
from tfsh._model.options import LoadOptions

# When TensorFlow meets a fault, which decides how much it breaks: see `check.py`.
Stage = Literal["import", "kernel", "device", "run", "never"]

NEWER = "use a newer library (pip install -U tensorflow, or --lib PATH), or export with this library's version"
REEXPORT = "export the model again, or mend its text: export MODEL.pbtxt"
_CALLBACKS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
_REWRITTEN = frozenset({"AccumulateNV2"})  # replaced by other ops before a kernel is looked for
_DEVICE_PART = re.compile(r"(job|replica|task):(\w+|\*)|(?:device:([A-Za-z]\w*|\*)|(cpu|gpu|CPU|GPU))(?::(\d+|\*))?")
_LOCAL_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
_RUNTIMES = {
    "TPU": "run it on a TPU host, with a TPU build of the library or --connect to its worker; or export for the CPU",
    "DTensor": "run it from Python, under tf.experimental.dtensor with its mesh; or export a copy without layouts",
}


class Fault(NamedTuple):
    kind: str
    message: str
    fix: str
    stage: Stage


class Library(NamedTuple):
    ops: Mapping[str, protos.OpDef]
    kernels: Mapping[str, Sequence[protos.KernelDef]]
    producer: int
    devices: Callable[[], Sequence[str]]  # slow, and seldom needed


class Verdict(NamedTuple):
    faults: Sequence[Fault] = ()
    inputs: Sequence[DType | None] | None = None  # None when the op does not say
    outputs: Sequence[DType | None] | None = None


def parse_device(name: str) -> dict[str, str] | None:
    """The parts that a device name settles, or None if it is malformed."""
    parts: dict[str, str | None] = {}
    for text in filter(None, name.split("/")):
        found = _DEVICE_PART.fullmatch(text)
        if found is None:
            return None
        parts.update({found[1]: found[2]} if found[1] else {"type": found[3] or found[4].upper(), "id": found[5]})
    return {key: value for key, value in parts.items() if value and value != "*"}


def _matching(wanted: Mapping[str, str], devices: Sequence[str]) -> list[str]:
    """The types of the devices that fit."""
    parsed = (parse_device(device) or {} for device in devices)
    return [parts.get("type", "") for parts in parsed if wanted.items() <= parts.items()]


def _admits(allowed: protos.AttrValue, value: protos.AttrValue) -> bool:
    if allowed.list.type:
        return all(each in allowed.list.type for each in ([value.type] if value.type else value.list.type))
    return not allowed.list.s or all(each in allowed.list.s for each in ([value.s] if value.s else value.list.s))


def _value_text(value: protos.AttrValue) -> str:
    types = [value.type] if value.type else value.list.type
    return ",".join(dtypes.from_enum(each).name for each in types) or value.s.decode(errors="replace")


class Judge:
    """Nodes that are alike share one verdict, so a large graph costs little more than reading it."""

    def __init__(self, model: Model, library: Library, options: LoadOptions) -> None:
        self.model, self.library, self.options = model, library, options
        self.soft = options.config_proto().allow_soft_placement
        self._telling: dict[str, frozenset[str]] = {}
        self._verdicts: dict[object, Verdict] = {}

    def definition(self, op: str) -> protos.OpDef | None:
        return self.model.functions[op].signature if op in self.model.functions else self.library.ops.get(op)

    def verdict(self, node: protos.NodeDef) -> Verdict:
        op, attrs = node.op, node.attr
        if op not in self._telling:
            self._telling[op] = self._telling_attrs(op)
        telling = self._telling[op]
        key = (op, node.device, *[(name, name in telling and attrs[name].SerializeToString()) for name in attrs])
        if key not in self._verdicts:
            self._verdicts[key] = self._judge(node)
        return self._verdicts[key]

    def _telling_attrs(self, op: str) -> frozenset[str]:
        """Those whose values a verdict depends on."""
        definition = self.definition(op) or protos.OpDef()
        counts = [arg.number_attr for arg in [*definition.input_arg, *definition.output_arg]]
        chosen = [each.name for each in definition.attr if each.HasField("allowed_values") or "type" in each.type]
        calls = [each.name for each in definition.attr if "func" in each.type]
        return frozenset([*counts, *chosen, *calls, "_kernel"])

    @cached_property
    def _devices(self) -> Sequence[str]:
        return self.library.devices()

    def _judge(self, node: protos.NodeDef) -> Verdict:
        definition = self.definition(node.op)
        if definition is None:
            return Verdict([self._unknown(node.op), *self._placement(node, None)])
        attrs = fn.with_defaults(definition, dict(node.attr))
        faults = [*self._attributes(node, definition, attrs), *self._callees(node)]
        if definition.HasField("deprecation") and definition.deprecation.version <= self._producer:
            message = f"op {node.op} was removed in graph version {definition.deprecation.version}"
            faults.append(Fault("removed-op", message, definition.deprecation.explanation or REEXPORT, "import"))
        # In a polymorphic function, a type is only known at the call.
        settled = all(each.name in attrs and not attrs[each.name].placeholder for each in definition.attr)
        kinds = None
        if node.op not in self.model.functions and node.op not in _REWRITTEN:
            kinds = self._kernel_devices(node.op, attrs if settled else {})
            if not ("CPU" in kinds or "DEFAULT" in kinds or (kinds and kinds & set(_matching({}, self._devices)))):
                faults.append(self._no_kernel(definition, attrs, kinds))
                kinds = None
        faults += self._placement(node, kinds)
        if not settled:
            return Verdict(faults)
        inputs, outputs = (
            [dtype for arg in args for dtype in fn.arg_dtypes(arg, attrs)]
            for args in (definition.input_arg, definition.output_arg)
        )
        return Verdict(faults, inputs, outputs)

    @property
    def _producer(self) -> int:
        return self.model.graph_def.versions.producer

    def _unknown(self, op: str) -> Fault:
        if runtime := needed_runtime(op):
            return _needs(runtime, op, "import")
        message, source = f"the library has no op {op}", likely_source(op)
        if source and source.islower() and " " not in source:
            message += f", which is likely from {source}"
            fix = f"pip install {source.replace('_', '-')}, and add --plugin {source} (in C: TF_LoadLibrary on its .so)"
        elif source:
            fix = f"it is likely from {source}: run it there, or load an op library that has it with --plugin LIB.so"
        else:
            fix = "load its op library with --plugin LIB.so (in C: TF_LoadLibrary), a function with --functions FILE"
            fix += ", or a stand-in written in numpy with `plugin python`"
            if self._producer > self.library.producer:
                fix += "; or it is a new op, as the model is newer than the library"
        return Fault("unknown-op", message, fix, "import")

    def _attributes(self, node: protos.NodeDef, definition: protos.OpDef, attrs: fn.Attrs) -> Iterator[Fault]:
        known = {each.name: each for each in definition.attr}
        for name in sorted(node.attr) if node.op not in self.model.functions else ():
            if name not in known and not name.startswith("_"):
                close = nearest(name, known.keys() - node.attr.keys(), 1)
                message = (
                    f"op {node.op} has no attribute {name!r} here, so the library ignores it and may compute wrongly"
                )
                yield Fault("unknown-attribute", message, f"did you mean {close[0]!r}?" if close else NEWER, "run")
        for name, declared in known.items():
            if name not in attrs:
                yield Fault(
                    "missing-attribute", f"op {node.op} is not given its attribute {name!r}", REEXPORT, "import"
                )
            elif not _admits(declared.allowed_values, attrs[name]):
                message = f"op {node.op} does not allow {name}={_value_text(attrs[name])} here"
                yield Fault("bad-attribute", message, f"`show {node.op}` lists what it allows; {NEWER}", "import")

    def _callees(self, node: protos.NodeDef) -> Iterator[Fault]:
        for name in dict.fromkeys(fn.mentioned(node, self.model.functions)):
            if self.definition(name) is None:
                fix = "load the library that defines it with --functions FILE"
                yield Fault("missing-function", f"function {name} is called, but not defined", fix, "kernel")

    def _kernel_devices(self, op: str, attrs: fn.Attrs) -> set[str]:
        """The device types that have a kernel for these attributes."""
        label = attrs["_kernel"].s.decode(errors="replace") if "_kernel" in attrs else ""
        return {
            kernel.device_type
            for kernel in self.library.kernels.get(op, ())
            if kernel.label == label
            and all(_admits(each.allowed_values, attrs[each.name]) for each in kernel.constraint if each.name in attrs)
        }

    def _no_kernel(self, definition: protos.OpDef, attrs: fn.Attrs, kinds: set[str]) -> Fault:
        op = definition.name
        if op in _CALLBACKS:
            fix = "export again with TensorFlow ops in place of tf.py_function, tf.numpy_function or from_generator"
            return Fault("python-callback", f"op {op} calls Python code, which is not in the model", fix, "kernel")
        if runtime := needed_runtime(op):
            return _needs(runtime, op, "kernel")
        types = [each.name for each in definition.attr if each.type == "type" and each.name in attrs]
        given = ", ".join(f"{name}={_value_text(attrs[name])}" for name in types)
        if others := sorted(kind for kind in kinds if not kind.startswith("XLA_")):
            fix = f"run it where there is a {' or '.join(others)}, or export with an op that runs on the CPU"
        elif "CPU" in self._kernel_devices(op, {}):
            fix = f"cast to a type that `show {op}` lists a CPU kernel for, and export again"
        elif op.startswith("Xla") or kinds:
            fix = "only XLA runs it: export it inside tf.function(jit_compile=True)"
        else:
            fix = "use a library built with it (--lib PATH), or load its kernel with --plugin LIB.so"
        message = f"no device here has a kernel for {op}" + (f" with {given}" if given else "")
        return Fault("missing-kernel", message, fix, "kernel")

    def _placement(self, node: protos.NodeDef, kinds: set[str] | None) -> Iterator[Fault]:
        """`kinds` are the device types that can run the node; None for any."""
        if not node.device or self.options.clear_devices:
            return
        clear = "--clear-devices; for C, write a copy: export PATH --clear-devices"
        wanted = parse_device(node.device)
        if wanted is None:
            yield Fault("device-pin", f"{node.device!r} is not a device name", f"load with {clear}", "device")
            return

        def fits(parts: Mapping[str, str]) -> bool:
            def among(devices: Sequence[str]) -> bool:
                return any(kinds is None or kinds & {kind, "DEFAULT"} for kind in _matching(parts, devices))

            return (not self.options.connect and among([_LOCAL_CPU])) or among(self._devices)

        # Soft placement gives up the type and the number of a device, but never its job or task.
        movable = fits({key: value for key, value in wanted.items() if key not in ("type", "id")})
        if (self.soft and movable) or fits(wanted):
            return
        if _matching(wanted, self._devices):
            message = f"op {node.op} is pinned to {node.device}, which has no kernel for it"
        else:
            there = listed(device.rpartition("device:")[2] for device in self._devices)
            count = counted(len(self._devices), "device")
            message = (
                f"pinned to {node.device}, which is not here ({count if self.options.connect else f'only {there}'})"
            )
        soft = "--soft-placement (in C: ConfigProto.allow_soft_placement), or "
        fix = f"load with {soft if movable else '--connect to its cluster, or '}{clear}"
        yield Fault("device-pin", message, fix, "device")


def _needs(runtime: str, op: str, stage: Stage) -> Fault:
    what = "a TPU and its runtime" if runtime == "TPU" else "the DTensor runtime, which a C session does not have"
    return Fault(f"needs-{runtime.lower()}", f"op {op} needs {what}", _RUNTIMES[runtime], stage)
