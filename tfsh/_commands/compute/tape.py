"""tape: record eager ops and calls."""

from __future__ import annotations

from typing import Any

from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Reply, said
from tfsh._errors import counted
from tfsh._runtime.eager.tape import Tape
from tfsh._values.tensor import Tensor
from tfsh._views.compute import tape_view
from tfsh._views.tensor.summary import inline


def _state(tape: Tape, line: str) -> Reply:
    return said({"recording": tape.recording, "steps": len(tape.entries)}, [(line, "quiet")])


def _start(context: Context, args: Args) -> Reply:
    tape = context.workspace.part(Tape)
    tape.clear()
    tape.recording = True
    return _state(tape, "recording `op` and `call`")


def _stop(context: Context, args: Args) -> Reply:
    tape = context.workspace.part(Tape)
    tape.recording = False
    return _state(tape, f"stopped, with {counted(len(tape.entries), 'step')}")


def _resume(context: Context, args: Args) -> Reply:
    tape = context.workspace.part(Tape)
    tape.recording = True
    return _state(tape, f"recording, after {counted(len(tape.entries), 'step')}")


def _clear(context: Context, args: Args) -> Reply:
    tape = context.workspace.part(Tape)
    tape.clear()
    return _state(tape, "the tape is empty")


def _show(context: Context, args: Args) -> Reply:
    tape = context.workspace.part(Tape)
    made: dict[int, str] = {}

    def value(tensor: Tensor) -> dict[str, Any]:
        label = tape.label(tensor)
        name = f"${label}" if label else made.get(id(tensor)) or inline(tensor, 24)
        return {"name": name, **tensor.spec.document()}

    steps = []
    for number, entry in enumerate(tape.entries, 1):
        many = len(entry.outputs) > 1
        made.update((id(each), f"#{number}{f':{at}' if many else ''}") for at, each in enumerate(entry.outputs))
        inputs = [value(each) for at, each in enumerate(entry.inputs) if at not in entry.captures]
        steps.append({"op": entry.node.op, "inputs": inputs, "outputs": list(map(value, entry.outputs))})
    document = {"recording": tape.recording, "steps": len(steps), "entries": steps}
    return Reply(document, lambda screen: tape_view(document, screen))


COMMAND = Command(
    "tape",
    "Compute",
    "Record `op` and `call` lines, for `grad` and `def`",
    _show,
    examples=["let x=[1.0,2.0]; tape start; op Exp $x; op Sum $_ 0; let y=$_; tape show; grad $y --wrt $x"],
    details="Every stored value is watched, and a recording can be differentiated any number of times.",
    model="none",
    lasting="yes",
    subcommands=[
        Command(f"tape {name}", "Compute", summary, handler, model="none", lasting="yes")
        for name, summary, handler in (
            ("start", "Start a new recording", _start),
            ("stop", "Stop recording, and keep what was recorded", _stop),
            ("resume", "Go on with the recording", _resume),
            ("show", "List the recorded steps", _show),
            ("clear", "Forget the recording, and release its values", _clear),
        )
    ],
)
