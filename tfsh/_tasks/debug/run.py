"""Control one debugged run in the worker: resume it, wait for it, read and replace its values, and end it."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

from tfsh._cancel import POLL_SECONDS, CancelToken
from tfsh._errors import Error, StatusError
from tfsh._graph import protos
from tfsh._graph.iterations import Iteration
from tfsh._library import native
from tfsh._library.failures import ReportedStatus, RewritingFailure, rewriting_error
from tfsh._library.worker_client import PendingCall, numpy_storage
from tfsh._runtime.session.plain_run import plain_run_succeeds
from tfsh._runtime.session.pools import spare_pool_options
from tfsh._runtime.session.step import ON_CALLING_THREAD
from tfsh._tasks.debug.breakpoints import Breakpoint, BreakpointSite
from tfsh._tasks.debug.program import DebugProgram

if TYPE_CHECKING:
    from tfsh._values.tensor import Tensor

Reason = Literal["start", "step", "breakpoint", "nan", "interrupt", "failure"]
ANY_DEPTH = 1 << 30
_GRACE_SECONDS = 2.0  # seconds for an interrupted run to reach a gate, or a stopped one to end
_NO_TIME_LIMIT = protos.RunOptions(timeout_in_ms=1 << 40).SerializeToString()


class RunPause(NamedTuple):
    """Where and why a run is paused."""

    gate: int
    iteration: Iteration
    reason: Reason
    breakpoint: int = 0
    error: Error | None = None  # set if the op failed, in which case the run never reached the gate


class RecordedValue(NamedTuple):
    """A tensor's latest value, and the loop iterations in which it was computed."""

    tensor: Tensor
    iteration: Iteration = ()


def ended_elsewhere_error() -> StatusError:
    """Return the error for a client whose run was ended by another client while it waited."""
    return StatusError("the debugger's run was ended by another command", code="ABORTED")


class DebugRun:
    """One run of a DebugProgram. It starts at once, and pauses at its first gate.

    Only one thread at a time may call `resume` or `wait`.
    """

    def __init__(self, program: DebugProgram, feeds: Mapping[str, Tensor]) -> None:
        self.program, self.feeds = program, feeds
        self.pause: RunPause | None = None  # None while it runs
        self.outputs: dict[str, Tensor] | None = None  # once it is over
        self._has_overwritten = False
        self._closing = threading.Lock()  # acquired by `close`, and never released
        session, step = program.session, program.step
        self._worker = worker = session.worker
        self._guard = step.take_guard() if step.blocks else None
        gates = [(int(gate.kind), len(gate.stack), gate.loops) for gate in program.gates]
        self._number = worker.call(native.gates.create_run, gates)
        # A paused gate occupies its thread, which must not be one that other runs need. The caller's thread is fastest,
        # but after an op that blocks, the run would continue on whichever thread unblocked it.
        options = (spare_pool_options(session.config) if step.blocks else None) or ON_CALLING_THREAD
        if session.config.operation_timeout_in_ms:
            options += _NO_TIME_LIMIT
        session.used = True
        session.queue_activity.join(program.queue_uses)
        arguments = (self._number, session.number, self._guard.step if self._guard else step.number, options)
        self._call: PendingCall | None = worker.start(
            native.gates.launch, *arguments, tensors=[feeds[name] for name in program.fed]
        )
        self._waiting: PendingCall | None = None

    def set_breakpoints(self, breakpoints: Mapping[Breakpoint, Sequence[BreakpointSite]]) -> None:
        """Replace all of the run's breakpoints. It need not be paused."""
        by_gate: dict[int, list[tuple[int, int, Sequence[int | None], tuple[str, str, float] | None]]] = {}
        for each, sites in breakpoints.items():
            condition = each.condition and (each.condition.measure, each.condition.comparison, each.condition.number)
            for site in sites:
                by_gate.setdefault(site.gate, []).append((each.number, site.output, site.selector, condition))
        nan_checks = [(each.number, each.nan_only) for each in breakpoints if each.name is None]
        self._worker.call(native.gates.set_breakpoints, self._number, by_gate, nan_checks, numpy_storage())

    def resume(self, steps: int = 0, max_depth: int = ANY_DEPTH) -> None:
        """Continue to a breakpoint or, given `steps`, for that many ops inside at most `max_depth` calls and loops."""
        if self.pause is not None and self.pause.error is not None:
            raise self.pause.error
        if self.pause is not None:  # otherwise it has yet to reach the pause that was last asked for
            self.pause = None
            self._worker.call(native.gates.resume, self._number, steps, max_depth)

    def wait(self, cancel: CancelToken) -> None:
        """Wait until `pause` or `outputs` is set. If `cancel` fires first, pause the run after its next op.

        If no op finishes soon after that, raise the reason of `cancel`, and leave the run going.
        """
        if self._waiting is None:
            self._waiting = self._worker.start(native.gates.next_pause, self._number)
        try:
            self._waiting.wait(cancel)
        except Error:
            self._worker.call(native.gates.interrupt, self._number)
            if not self._waiting.done(_GRACE_SECONDS):
                raise
        waiting, self._waiting = self._waiting, None
        event = waiting.result()[0]
        if self.closed:
            raise ended_elsewhere_error()
        if event is None:
            self._finish(cancel)
        else:
            gate, iteration, reason, breakpoint_number = event
            self.pause = RunPause(gate, iteration, cast("Reason", reason), breakpoint_number)

    def _finish(self, cancel: CancelToken) -> None:
        """Collect the outputs of a run that has ended or, if an op failed, report a pause at that op."""
        program, call = self.program, self._call
        self._call = None
        assert call is not None
        try:
            self.outputs = dict(zip(program.fetches, call.result()[1], strict=True))
        except ReportedStatus as error:
            explained = program.session.explain(error)
            if isinstance(explained, RewritingFailure):
                raise explained from None
            if not self._has_overwritten and plain_run_succeeds(program.plan, self.feeds, cancel, error):
                raise rewriting_error(explained.message) from None
            gate = program.failed_gate(error)
            if gate is None:
                raise explained from None
            self.pause = RunPause(gate, self.progress()[1][: program.gates[gate].loops], "failure", error=explained)
        else:
            if self._guard is not None:
                program.step.return_guard(self._guard)

    def progress(self) -> tuple[int, Iteration]:
        """Return the gate that the run passed last, and the current iteration of each loop around it."""
        return self._worker.call(native.gates.progress, self._number)

    def read(self, outputs: Sequence[tuple[int, int]]) -> list[RecordedValue | None]:
        """Return the latest value of each (gate, output), or None for one that has not been computed."""
        if not outputs:
            return []
        iterations, tensors = self._worker.fetch(native.gates.read, self._number, list(outputs))
        remaining = iter(tensors)
        return [None if iteration is None else RecordedValue(next(remaining), iteration) for iteration in iterations]

    def overwrite(self, gate: int, output: int, tensor: Tensor) -> None:
        """Replace an output of the op at which the run is paused."""
        self._has_overwritten = True
        self._worker.fetch(native.gates.overwrite, self._number, gate, output, tensors=[tensor])
        if (pause := self.pause) is not None and pause.reason == "nan":  # the new value may have no NaN
            self.pause = pause._replace(reason="step", breakpoint=0)

    @property
    def closed(self) -> bool:
        """Return whether `close` has been called."""
        return self._closing.locked()

    def close(self) -> bool:
        """End the run wherever it is, and free its values.

        Return False if a kernel cannot be stopped and still runs.
        """
        if not self._closing.acquire(blocking=False):
            return True
        call, session = self._call, self.program.session
        session.queue_activity.leave(self.program.queue_uses)
        with suppress(Error):
            self._worker.call(native.gates.close_run, self._number)
            if call is not None and self._guard is not None and not call.done(POLL_SECONDS):
                self.program.step.abort(self._guard)
        return call is None or not self._worker.alive or call.done(_GRACE_SECONDS)
