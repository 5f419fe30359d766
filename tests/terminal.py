"""A program in a real pseudo-terminal, and the screen that it draws."""

import os
import re
import time

import pexpect
import pyte

TAB, ENTER, ESCAPE, UP, RIGHT = "\t", "\r", "\x1b", "\x1b[A", "\x1b[C"
CTRL_C, CTRL_D, CTRL_R, CTRL_U = "\x03", "\x04", "\x12", "\x15"


class Terminal:
    def __init__(self, *command, cwd, env=None, columns=80, rows=24):
        environment = {**os.environ, "TERM": "xterm-256color", **(env or {})}
        self.child = pexpect.spawn(command[0], list(command[1:]), cwd=cwd, env=environment, dimensions=(rows, columns))
        self.child.delaybeforesend = None
        self.screen = pyte.Screen(columns, rows)
        self.screen.write_process_input = self.child.send  # the answer to "where is the cursor?"
        self.received = b""
        self._stream = pyte.ByteStream(self.screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def lines(self):
        return [line.rstrip() for line in self.screen.display]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    @property
    def line(self):
        """The cursor's line, up to the cursor."""
        return self.screen.display[self.screen.cursor.y][: self.screen.cursor.x]

    def read(self, seconds=0.05):
        """Take in what output comes within `seconds`. Returns False once the program has ended."""
        try:
            data = self.child.read_nonblocking(1 << 16, seconds)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.received += data
        self._stream.feed(re.sub(rb"\x1b\[2(?=[;m])", b"\x1b[5", data))  # pyte has no dim, so blink stands for it
        return True

    def until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.read() and time.monotonic() < deadline, f"the screen stayed at:\n{self.text}"
        return self

    def shows(self, pattern):
        return self.until(lambda: re.search(pattern, self.text, re.MULTILINE))

    def typed(self, ending):
        """Wait until the text before the cursor ends so."""
        return self.until(lambda: self.line.endswith(ending))

    def send(self, keys):
        self.child.send(keys)
        return self

    def status(self):
        """Of the program, once it has ended."""
        deadline = time.monotonic() + 60
        while self.read():
            assert time.monotonic() < deadline, f"it never ended:\n{self.text}"
        self.child.wait()
        return self.child.exitstatus
