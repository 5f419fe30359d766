"""A client's three standard streams. They are descriptors, as one process may serve many clients."""

from __future__ import annotations

import os
import select
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from tfsh._errors import Error, InputError, Interrupted, file_error
from tfsh._views.terminal.screen import Line, Screen, Span, View, width, wrap

_BATCH = 1 << 14
_MOST_INPUT = 4 << 30


class Closed(Exception):
    """Whoever read the output has gone, as `head` does."""


class Footer:
    """A last line of the terminal that does not stay: any other output takes its place."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.owners: list[object] = []
        self.shown = False


class Console:
    def __init__(
        self,
        descriptors: tuple[int | None, int, int] = (0, 1, 2),
        environment: Mapping[str, str] = os.environ,
        color: str = "auto",
    ) -> None:
        self.stdin, self.stdout, self.stderr = descriptors
        self.environment = environment
        self.color = color
        self.plain = False  # whether "auto" means no colour
        self.footer = Footer()
        self.interrupted: Callable[[], bool] = lambda: False  # asked while the reader of the output stalls

    def redirected(self, stdout: int | None = None, *, keep_stdin: bool = True, color: str | None = None) -> Console:
        descriptors = (self.stdin if keep_stdin else None, self.stdout if stdout is None else stdout, self.stderr)
        console = Console(descriptors, self.environment, color or self.color)
        console.plain, console.footer = self.plain, self.footer
        if stdout is None:
            console.interrupted = self.interrupted
        return console

    def can_draw(self, descriptor: int) -> bool:
        """Whether it is a terminal that can move its cursor and show colours."""
        return os.isatty(descriptor) and self.environment.get("TERM", "") not in ("", "dumb", "unknown")

    def screen(self, descriptor: int | None = None) -> Screen:
        descriptor = self.stdout if descriptor is None else descriptor
        get = self.environment.get
        terminal = os.isatty(descriptor)
        width, height = os.get_terminal_size(descriptor) if terminal else (0, 0)
        if not width and get("COLUMNS", "").isdecimal():
            width = int(get("COLUMNS", "")[:4])
        wanted = self.can_draw(descriptor) and not (self.plain or get("NO_COLOR"))
        colors = 0
        if self.color == "always" or (self.color == "auto" and wanted):
            colors = 2**24 if get("COLORTERM") in ("truecolor", "24bit") else 256 if "256" in get("TERM", "") else 16
        # Python replaces a plain C locale in LC_CTYPE with C.UTF-8, so a C in LANG is looked at first.
        locale = get("LC_ALL") or (get("LANG") if get("LANG") in ("C", "POSIX") else get("LC_CTYPE") or get("LANG"))
        unicode = not locale or "utf" in locale.lower()
        return Screen(
            max(width or 100, 20),
            height or 40,
            terminal,
            colors,
            unicode and get("TERM") != "dumb" if terminal else unicode,
        )

    def write(self, data: bytes, descriptor: int | None = None) -> None:
        descriptor = self.stdout if descriptor is None else descriptor
        if self.footer.owners or self.footer.shown:
            with self.footer.lock:
                self.set_footer("")
                self._write(data, descriptor)
        else:
            self._write(data, descriptor)

    def set_footer(self, text: str) -> None:
        with self.footer.lock:
            if text or self.footer.shown:
                self._write(f"\r{text}\x1b[K".encode(), self.stderr)
            self.footer.shown = bool(text)

    def _write(self, data: bytes, descriptor: int) -> None:
        rest, waiter = memoryview(data), select.poll()
        waiter.register(descriptor, select.POLLOUT)
        while rest:
            try:
                # A pipe that is ready takes this much without blocking, and only a signal could end a blocked write.
                most = select.PIPE_BUF if stat.S_ISFIFO(os.fstat(descriptor).st_mode) else len(rest)
                if waiter.poll(200):
                    rest = rest[os.write(descriptor, rest[:most]) :]
                elif self.interrupted():
                    raise Interrupted("interrupted")
            except BlockingIOError:
                continue
            except (BrokenPipeError, ConnectionResetError):
                raise Closed from None
            except OSError as error:
                raise file_error(error, "the output", "write") from None

    def show(self, view: View, check: Callable[[], None] = lambda: None) -> None:
        """`check` is called between batches of a long output, and may raise to end it."""
        screen = self.screen()
        self.write_lines(map(screen.render, view(screen)), check)

    def write_lines(self, lines: Iterable[str], check: Callable[[], None]) -> None:
        batch: list[str] = []
        size = 0
        for line in lines:
            batch.append(line)
            size += len(line) + 1
            if size > _BATCH:
                check()
                self.write("\n".join([*batch, ""]).encode())
                batch, size = [], 0
        self.write("\n".join([*batch, ""]).encode())

    def show_json(self, document: object, descriptor: int | None = None) -> None:
        self.write(json_text(document).encode() + b"\n", descriptor)

    def tell(self, lines: Iterable[Line]) -> None:
        """To standard error, which is never a reason to fail."""
        screen = self.screen(self.stderr)
        try:
            self.write("".join(f"{screen.render(line)}\n" for line in lines).encode(), self.stderr)
        except (Closed, Error):
            return

    def note(self, text: str, as_json: bool = False) -> None:
        self.tell([json_text({"note": text})] if as_json else self._paragraph(("note: ", "quiet"), text))

    def _paragraph(self, lead: Span, text: str) -> list[Line]:
        """`text` after `lead`, broken between words on a terminal. A command to paste stays on one line."""
        screen, indent = self.screen(self.stderr), width(lead)
        if not screen.terminal or text.startswith("tfsh "):
            return [[lead, text]]
        first, *rest = wrap(text, screen.width - indent) or [""]
        return [[lead, first], *(" " * indent + line for line in rest)]

    def error(self, error: Error, as_json: bool = False, where: str | None = None) -> None:
        if as_json:
            document = {"code": error.code, "message": error.message, "hint": error.hint}
            self.tell([json_text({"error": {**document, "where": where} if where else document})])
            return
        if isinstance(error, Interrupted) and os.isatty(self.stderr):
            with suppress(Closed, Error):
                self.write(b"\r", self.stderr)  # over the ^C that the terminal has echoed
        status = f" ({error.code})" if error.exit_status == 3 else ""
        hints = [*(error.hint.split("\n") if error.hint else ()), *([f"at {where}"] if where else ())]
        lines = self._paragraph(("error: ", "bad"), error.message + status)
        for hint in hints:
            lines += self._paragraph("  ", hint)
        self.tell(lines)

    def chunks(self, check: Callable[[], None]) -> Iterator[bytes]:
        """Standard input as it arrives."""
        if self.stdin is None:
            raise InputError("standard input is not available here", "a job has none, and a piped script is using it")
        waiter = select.poll()
        waiter.register(self.stdin, select.POLLIN)
        while True:
            while not waiter.poll(50):
                check()
            try:
                data = os.read(self.stdin, 1 << 20)
            except OSError as error:
                raise file_error(error, "standard input") from None
            if not data:
                return
            yield data

    def read_all(self, check: Callable[[], None]) -> bytes:
        data = bytearray()
        for chunk in self.chunks(check):
            data += chunk
            if len(data) > _MOST_INPUT:
                raise InputError(f"standard input is larger than the limit of {_MOST_INPUT >> 30} GiB")
        return bytes(data)

    def lines(self, check: Callable[[], None]) -> Iterator[str]:
        """Standard input, each line as soon as it is complete. Bytes that are not text come as surrogates."""
        import codecs

        from tfsh._files import WIDE, head_encoding

        decoder, pending, after_return = None, "", False
        for chunk in self.chunks(check):
            if decoder is None:
                encoding = head_encoding(chunk)
                codec, errors = (encoding, "replace") if encoding in WIDE else ("utf-8-sig", "surrogateescape")
                decoder = codecs.getincrementaldecoder(codec)(errors)
            if not (text := decoder.decode(chunk)):
                continue
            # A \r ends its line at once, and a \n that follows it, even in the next chunk, is part of that end.
            fresh, after_return = text.removeprefix("\n") if after_return else text, text.endswith("\r")
            *complete, last = fresh.replace("\r\n", "\n").replace("\r", "\n").split("\n")
            for line in complete:
                yield pending + line
                pending = ""
            pending += last
            if len(pending) > _MOST_INPUT >> 4:
                raise InputError(f"a line of standard input is longer than the limit of {_MOST_INPUT >> 24} MiB")
        if pending:
            yield pending


def json_text(document: object) -> str:
    """A document on one line."""
    import json

    return json.dumps(document, default=_plain, allow_nan=False)


def _plain(value: Any) -> object:
    """JSON for the two things that a result may hold besides plain data: tensors, and rows made on demand."""
    if isinstance(value, Iterator):
        return list(value)
    from tfsh._values.document import tensor_document

    return tensor_document(value)
