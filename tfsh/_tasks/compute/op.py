"""Run one op on values, with no graph."""

from __future__ import annotations

from collections.abc import Sequence

from tfsh._errors import InputError, StatusError, unknown
from tfsh._graph import functions as fn
from tfsh._graph import protos
from tfsh._library.failures import NoDevice, Unexplained
from tfsh._runtime.binding import Callee
from tfsh._runtime.client import Client
from tfsh._runtime.eager.context import Operation
from tfsh._runtime.eager.guards import refuse_fatal, refuse_unrunnable
from tfsh._runtime.eager.tape import Draft
from tfsh._tasks.compute.eager import Outcome, Work, eager_work, placed
from tfsh._tasks.compute.operands import Operand, Operands
from tfsh._text import quoted


def find_op(client: Client, name: str) -> protos.OpDef:
    client.workspace.worker()  # which loads the plugins, whose ops count
    ops = client.workspace.registry().ops
    if name in ops:
        return ops[name]
    if name in client.loaded.model.functions:
        raise InputError(f"{name} is a function, not an op", f"call {quoted(name)} ... --eager", code="NOT_FOUND")
    raise unknown("op", name, ops, "`ops` lists them")


def prepare_op(
    client: Client,
    definition: protos.OpDef,
    operands: Sequence[Operand],
    attrs: fn.Attrs,
    *,
    device: Sequence[str] = (),
    cpus: int | None = None,
    queue: bool = False,
    timeout: float | None = None,
) -> Work:
    """With several devices the op runs on each, and with `queue` the work returns before the op has run."""
    callee, draft = Callee(definition), Draft(client.workspace)
    devices, operations = placed(client, draft, device, cpus, queue), []
    for part, name in enumerate(devices):
        reader = Operands(client, draft, part, len(devices))
        with callee.explaining():
            refuse_unrunnable(definition)
        operations.append(Operation(definition, *callee.bind([reader.given(each) for each in operands], attrs), name))
        with callee.explaining():
            refuse_fatal(operations[-1])
    work = eager_work(client, draft, operations, queue, timeout)

    def run() -> Outcome:
        try:
            return work.run()
        except NoDevice:
            raise
        except StatusError as error:
            if error.code in ("INVALID_ARGUMENT", "NOT_FOUND"):
                hint = "" if isinstance(error, Unexplained) else error.hint or ""  # no graph holds the node it names
                error.hint = f"it is {callee.usage}\n{hint}".strip()
            raise

    return work._replace(run=run)
