"""What `op` and `call --eager` share: handles as arguments, devices, and the ways that results come back."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from tfsh._commands.kit.attrs import split_items
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Option, Reply, said
from tfsh._commands.kit.handles import stored
from tfsh._commands.kit.results import Results
from tfsh._commands.kit.words import Values
from tfsh._errors import InputError, counted, listed
from tfsh._graph import dtypes
from tfsh._graph.dtypes import Spec
from tfsh._graph.functions import mentioned
from tfsh._model.model import PRINTS
from tfsh._runtime.binding import Given
from tfsh._runtime.eager.context import Eager, Operation
from tfsh._runtime.eager.handles import Parallel, state_of
from tfsh._runtime.eager.tape import Tape
from tfsh._values.cast import conform
from tfsh._values.parse import parse_value
from tfsh._values.tensor import Tensor

PLACEMENT = (
    Option("--device", "list", "where to run, such as CPU:1; with several, it runs on each", "D[,D...]"),
    Option("--cpus", "count", "make this many logical CPU devices", "N"),
    Option("--async", "switch", "queue the work and return; `wait` finishes it"),
)
_REFERENCE = re.compile(r"\$(?:\w+|\{[^}]*\})")


class Operands:
    """Reads the arguments for one device of `count`."""

    def __init__(self, context: Context, values: Values, part: int = 0, count: int = 1) -> None:
        self.context, self.values, self.part, self.count = context, values, part, count
        self.tape = context.workspace.part(Tape)

    def given(self, name: str | None, text: str) -> Given:
        if text.startswith("parts(") and text.endswith(")"):
            items = split_items(f"[{text[6:-1]}]")
            text = items[self._choose(len(items), text)]
        named_type = re.match(r"(\w+)\(", text)
        typed = text[:1] == "$" or bool(
            re.match(r"@.*\.(npy|npz|pb)\b", text) or (named_type and dtypes.lookup(named_type[1]))
        )
        made: dict[Spec, Tensor] = {}

        def make(spec: Spec, label: str) -> Tensor:
            if spec not in made:
                made[spec] = self._make(text, spec, label)
            return made[spec]

        return Given(name, make, typed)

    def _choose(self, parts: int, text: str) -> int:
        if parts != self.count:
            message = f"{text[:40]} has {counted(parts, 'part')}, for {counted(self.count, 'device')}"
            raise InputError(message, "give --device one device for each part")
        return self.part

    def _make(self, text: str, spec: Spec, label: str) -> Tensor:
        tensor = stored(self.context, text)
        if tensor is None:
            if spec.dtype is not None and spec.dtype.kind == "opaque" and text[:1] != "$":
                raise InputError(f"{label} takes a {spec.dtype} handle", "make one with `op`, and keep it: let h=$_")
            parsed = self.values.parse(text, spec, label).detached()
            if self.tape.recording and _REFERENCE.search(re.sub(r"""(["']).*?\1""", "", text)):
                self._follow(text, parsed, label)
            return parsed
        self.tape.named(tensor, text)
        if isinstance(tensor, Parallel):
            tensor = tensor.parts[self._choose(len(tensor.parts), text)]
        if state_of(tensor) == "lost":
            raise InputError(f"{text} was lost with the library", "make it again", code="FAILED_PRECONDITION")
        wanted = spec.dtype or tensor.dtype
        if "opaque" in (wanted.kind, tensor.dtype.kind) or state_of(tensor):
            if wanted != tensor.dtype:
                raise InputError(f"{label} takes {wanted}, but {text} is {tensor.dtype}")
            return tensor
        converted = conform(tensor, spec, label)
        self.tape.derive(converted, tensor)
        return converted

    def _follow(self, text: str, parsed: Tensor, label: str) -> None:
        """A part of a stored value must stay tied to it on the tape, or its gradient would be lost in silence."""
        found = _REFERENCE.match(text)
        whole = stored(self.context, found[0]) if found else None
        if found is None or whole is None:
            hint = "combine values with ops such as Pack or Cast, or make a constant while the tape is stopped"
            raise InputError(f"the tape cannot follow {text[:40]}", hint)
        self.tape.named(whole, found[0])
        positions = Tensor(dtypes.INT64, np.arange(whole.array.size, dtype=np.int64).reshape(whole.shape))
        scope = self.values.scope._replace(stored={"p": positions})
        self.tape.derive(parsed, whole, parse_value(f"$p{text[found.end() :]}", Spec(), scope, label))


def devices_of(context: Context, args: Args) -> list[str]:
    """One for each part. '' leaves the choice to TensorFlow."""
    devices = [_device(each) for each in args.device or [""]]
    if len(set(devices)) < len(devices):
        raise InputError(f"--device names a device twice: {listed(args.device)}")
    if len(devices) > 1 and (args.async_ or context.workspace.part(Tape).recording):
        raise InputError(f"{'--async' if args.async_ else 'the tape'} takes one device at a time")
    if args.async_ and context.runner.one_shot and context.runner.session_name is None:
        raise InputError(
            "--async needs a workspace that lasts until `wait`", "use the prompt, a script or a named session"
        )
    if args.async_ and (args.output or args.expect or args.raw):
        raise InputError("--async has no values yet for -o, --raw or --expect", "`wait`, then give them to `print`")
    if args.cpus:
        context.workspace.part(Eager).want_cpus(args.cpus)
    return devices


def _device(text: str) -> str:
    remote = re.fullmatch(r"/?job:(\w+)(?:/replica:(\d+))?(?:/task:(\d+))?(/.+)?", text)
    if remote:  # another task runs an op only under its device's full name
        return f"/job:{remote[1]}/replica:{remote[2] or 0}/task:{remote[3] or 0}{_device(remote[4] or 'CPU')}"
    short = re.fullmatch(r"/?(?:device:)?(?!job|task|replica)([A-Za-z_]+)(?::(\d+))?", text)
    return f"/device:{short[1].upper()}:{short[2] or 0}" if short else text


def perform(
    context: Context, args: Args, operations: Sequence[Operation], afterwards: Callable[[], None] | None = None
) -> Reply:
    """Run one operation on each device, record it if the tape is on, and present the results."""
    workspace, first = context.workspace, operations[0]
    eager, tape, names = workspace.part(Eager), workspace.part(Tape), first.outputs
    labels = [each.device.replace("/device:", "/") if len(operations) > 1 else "" for each in operations]
    results = Results(context, args, [name + label for name in names for label in labels])
    model = workspace.model
    calls = any(mentioned(first.node, model.functions))
    eager.add_functions([first.node], model.whole.functions if calls else {})
    model.prints = model.prints or first.definition.name in PRINTS
    cancel = context.start_clock(args.timeout)
    with tape.step(first, cancel, args.async_) as recorded:
        parts = eager.run(operations, cancel, queue=args.async_)
        recorded += parts[0]
    if afterwards is not None:
        afterwards()
    if args.async_:
        context.recent.results = dict(zip(names, parts[0], strict=True)) or context.recent.results
        line = f"queued {first.definition.name}; {counted(len(eager.queued), 'op')} for `wait`"
        return said({"queued": len(eager.queued), "op": first.definition.name}, [(line, "quiet")])
    outputs = {
        name + label: part[at] for at, name in enumerate(names) for label, part in zip(labels, parts, strict=True)
    }
    reply = results.reply(outputs)
    if len(parts) > 1:
        from tfsh._views.compute import parts_view

        joined = {name: Parallel([part[at] for part in parts]) for at, name in enumerate(names)}
        context.recent.results = {**joined} or context.recent.results
        reply = reply._replace(data={**reply.data, "devices": [each.device for each in operations]})
        if not (args.output or args.expect or args.all):
            heads = [label.lstrip("/") for label in labels]
            reply = reply._replace(view=lambda screen: parts_view(joined, heads, screen, results.display))
    eager.tidy()
    return reply
