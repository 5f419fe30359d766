"""Output to a file or a Unix command, and `!command`."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfsh._commands._context import Failed
from tfsh._errors import InputError, file_error
from tfsh._files import write_whole
from tfsh._runtime.cancel import TICK, Cancel
from tfsh._shell.words import Statement
from tfsh._views.console import Closed, Console


def _spawn(command: str, console: Console, cwd: str, stdin: int | None) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL if stdin is None else stdin,
            stdout=console.stdout,
            stderr=console.stderr,
            cwd=cwd or None,
            env=dict(console.environment),
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot run {command!r}: {error}") from None


def _finish(process: subprocess.Popen[bytes], cancel: Cancel, signalled: bool) -> int:
    """`signalled` says that the terminal's Ctrl-C reaches the process by itself."""
    with cancel:
        while True:
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(TICK)
                return 128 - status if status < 0 else status
            if cancel.interrupts and not signalled:
                process.terminate()


def run_shell(command: str, console: Console, cwd: str, cancel: Cancel) -> int:
    return _finish(_spawn(command, console, cwd, console.stdin), cancel, signalled=not cwd)


@contextmanager
def redirected(statement: Statement, console: Console, cwd: str, cancel: Cancel, force: bool) -> Iterator[Console]:
    if statement.shell is not None:
        reading, writing = os.pipe()
        try:
            process = _spawn(statement.shell, console, cwd, reading)
        except InputError:
            os.close(writing)
            raise
        finally:
            os.close(reading)
        try:
            with suppress(Closed):
                yield console.redirected(writing)
        finally:
            os.close(writing)
            status = _finish(process, cancel, signalled=not cwd)
        if status:
            raise Failed(status)
        return
    path = os.path.join(cwd, os.path.expanduser(statement.file or ""))
    try:
        with open(path, "ab") if statement.append else write_whole(path, force) as file:
            yield console.redirected(file.fileno())
    except (OSError, ValueError) as error:
        raise file_error(error if isinstance(error, OSError) else OSError(str(error)), path, "write") from None
