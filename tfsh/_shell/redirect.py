"""Output to a file or a Unix command, and `!command`."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from tfsh._commands._context import Failed
from tfsh._errors import InputError, file_error
from tfsh._files import write_whole
from tfsh._runtime.cancel import TICK, Cancel
from tfsh._shell.words import Statement
from tfsh._views.console import Closed, Console


def _spawn(
    command: str, console: Console, cwd: str, stdin: int | None, environment: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL if stdin is None else stdin,
            stdout=console.stdout,
            stderr=console.stderr,
            cwd=cwd or None,
            env={**console.environment, **(environment or {})},
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot run {command!r}: {error}") from None


def _status(process: subprocess.Popen[bytes]) -> int:
    return 128 - process.returncode if process.returncode < 0 else process.returncode


def _finish(process: subprocess.Popen[bytes], cancel: Cancel, signalled: bool) -> int:
    """`signalled` says that the terminal's Ctrl-C reaches the process by itself."""
    with cancel:
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(TICK)
                return _status(process)
            if cancel.interrupts and not signalled:
                process.terminate()


def run_shell(command: str, console: Console, cwd: str, cancel: Cancel) -> int:
    return _finish(_spawn(command, console, cwd, console.stdin), cancel, signalled=not cwd)


@contextmanager
def piped(
    command: str, console: Console, cwd: str, cancel: Cancel, environment: Mapping[str, str] | None = None
) -> Iterator[tuple[Console, subprocess.Popen[bytes]]]:
    """A console whose output `command` reads. Afterwards, the command has ended."""
    reading, writing = os.pipe()
    try:
        process = _spawn(command, console, cwd, reading, environment)
    except InputError:
        os.close(writing)
        raise
    finally:
        os.close(reading)
    try:
        with suppress(Closed):
            yield console.redirected(writing), process
    finally:
        os.close(writing)
        _finish(process, cancel, signalled=not cwd)


@contextmanager
def redirected(statement: Statement, console: Console, cwd: str, cancel: Cancel, force: bool) -> Iterator[Console]:
    if statement.shell is not None:
        with piped(statement.shell, console, cwd, cancel) as (output, process):
            yield output
        if status := _status(process):
            raise Failed(status)
        return
    path = os.path.join(cwd, os.path.expanduser(statement.file or ""))
    try:
        with open(path, "ab") if statement.append else write_whole(path, force) as file:
            yield console.redirected(file.fileno())
    except (OSError, ValueError) as error:
        raise file_error(error if isinstance(error, OSError) else OSError(str(error)), path, "write") from None
