"""Timed loops of TF_SessionRun. Nothing but the call lies between two readings of the clock."""

from __future__ import annotations

import itertools
import threading
from array import array
from time import perf_counter_ns

from tfsh._native.api import failure_of, ffi, keep, kept, lib, new_status
from tfsh._native.memory import Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Race:
    """What the loops of one measurement share. Each is a request of its own, and so has its own thread."""

    def __init__(self, loops: int, warmup: int, runs: int, seconds: float | None) -> None:
        self.warmup, self.runs, self.seconds = warmup, runs, seconds
        self.tickets = itertools.count()
        self.times = array("q")
        self.start = self.end = 0
        self.stopped = False
        self.memory = Watch()
        self.reading = threading.Lock()
        self.line = threading.Barrier(loops, self._begin)

    def _begin(self) -> None:
        self.start = perf_counter_ns()

    def stop(self) -> None:
        self.stopped = True
        self.line.abort()


def new(loops: int, warmup: int, runs: int, seconds: float | None) -> int:
    return keep(Race(loops, warmup, runs, seconds))


def loop(number: int, session_number: int, step_number: int, tensors: list[Any]) -> None:
    """Warm up, wait for the other loops, and then run until the race is over."""
    race, session = kept(number), kept(session_number)
    step = session.steps[step_number]
    inputs, outputs = ffi.new("TF_Tensor*[]", tensors), ffi.new("TF_Tensor*[]", len(step.fetches))
    status = new_status()
    feeding, fetching = (step.feeds, inputs, len(inputs)), (step.fetches, outputs, len(outputs))
    arguments = (session.handle, ffi.NULL, *feeding, *fetching, step.targets, len(step.targets), ffi.NULL, status)
    run, get_code, delete, record = lib.TF_SessionRun, lib.TF_GetCode, lib.TF_DeleteTensor, race.times.append

    def once() -> tuple[int, int]:
        before = perf_counter_ns()
        run(*arguments)
        after = perf_counter_ns()
        if get_code(status):
            race.stop()
            raise failure_of(status)
        for output in outputs:
            delete(output)
        return before, after

    for _ in range(race.warmup):
        if race.stopped:
            return
        once()
    try:
        race.line.wait()
    except threading.BrokenBarrierError:
        return
    deadline = float("inf") if race.seconds is None else race.start + race.seconds * 1e9
    while not race.stopped and next(race.tickets) < race.runs:
        before, after = once()
        record(after - before)
        race.end = max(race.end, after)
        if len(race.times) >= race.memory.due:
            with race.reading:
                race.memory.read(len(race.times), len(race.times) * race.times.itemsize)
        if after >= deadline:
            break


def count(number: int) -> int:
    return len(kept(number).times)


def stop(number: int) -> None:
    kept(number).stop()


def result(number: int) -> tuple[bytes, int, int | None, list[tuple[int, int]]]:
    """The nanoseconds of each run, as int64s, and of the whole race; then the peak of memory, and its readings."""
    race = kept(number)
    return race.times.tobytes(), race.end - race.start, race.memory.peak(), race.memory.readings
