"""The browser on a pseudo-terminal: how soon it appears, and how soon it answers a key."""

import os
import time

import pexpect
import pyte
from harness import TFSH, Row, in_turn, model

ROWS, COLUMNS = 48, 160
DOWN, UP, RIGHT, LEFT, PAGE_DOWN, END, HOME = "\x1b[B", "\x1b[A", "\x1b[C", "\x1b[D", "\x1b[6~", "\x1b[F", "\x1b[H"
CLICK = "\x1b[<0;20;9M\x1b[<0;20;9m"
# Each changes the screen.
KEYS = [
    *(DOWN, "o", "i", RIGHT, DOWN, "*", PAGE_DOWN, END, HOME, CLICK, "=", "\t", "\t", "?", "?"),
    *"/block_199/layer_99/op_8\r",
    *("i", "o", "b", "f", LEFT, LEFT),
    *"/relu\rnnN",
    *"/no such name\r",
]
KEYS_WHILE_BUSY = [UP, DOWN] * 15


def spawn(*words):
    environment = {**os.environ, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    child = pexpect.spawn(TFSH, list(words), env=environment, dimensions=(ROWS, COLUMNS), maxread=1 << 16, timeout=300)
    child.delaybeforesend = None
    child.ptyproc.delayafterterminate = 1  # a large graph takes a while to let go of
    return child


def until(ending, *words):
    """A measurement: from the start of a process until it has written `ending`."""

    def measure():
        start = time.perf_counter()
        with spawn(*words) as child:
            child.expect_exact(ending, searchwindowsize=1 << 17)
            return time.perf_counter() - start

    return measure


class Keyboard:
    """`looks` gives what a key is to change on the screen."""

    def __init__(self, child, looks):
        self.child, self.looks, self.screen = child, looks, pyte.Screen(COLUMNS, ROWS)
        self.stream = pyte.ByteStream(self.screen)
        child.expect_exact("quit")
        self.stream.feed(child.before + child.after + child.buffer)
        self._arrivals(0.5)

    def _arrivals(self, seconds):
        """The output of the next `seconds`, with when it came. It is interpreted afterwards, as that is slow."""
        chunks, end = [], time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            try:
                chunks.append((self.child.read_nonblocking(1 << 16, left), time.perf_counter()))
            except pexpect.TIMEOUT:
                break
        changed = None
        for data, when in chunks:
            before = self.looks(self.screen)
            self.stream.feed(data)
            changed = when if self.looks(self.screen) != before else changed
        return changed

    def press(self, key):
        """Seconds until the screen has finished changing."""
        start = time.perf_counter()
        self.child.send(key)
        while (changed := self._arrivals(0.15)) is None:
            if time.perf_counter() - start > 20:
                raise SystemExit(f"the key {key!r} changed nothing")
        return changed - start


def text(screen):
    return screen.display[1:]  # the title has a clock in it


def selection(screen):
    """The text would also change when an overlay arrives, which is no key's doing."""
    return [row for row in range(1, ROWS) if any(cell.reverse for cell in screen.buffer[row].values())]


def slowest_key(path, keys, looks, *options):
    """Of three visits, each key's median."""
    visits = []
    for _ in range(3):
        with spawn("browse", path, *options) as child:
            keyboard = Keyboard(child, looks)
            keyboard.press(PAGE_DOWN)
            visits.append([keyboard.press(key) for key in keys])
    return max(sorted(times)[1] for times in zip(*visits, strict=True))


def rows():
    chain = model("chain-200000.pb")
    for what, path, rounds in (("MobileNetV2", model("mobilenet"), 9), ("200,000 nodes", chain, 3)):
        ours, theirs = in_turn(until("quit", "browse", path), until(pexpect.EOF, "ls", path), rounds=rounds)
        yield Row(f"`browse` on {what}, to the first screen", ours, "`ls` on the same terminal", theirs, 1.5)
    yield Row("`browse` on 200,000 nodes, the slowest key", slowest_key(chain, KEYS, text), "the budget", 0.05, 1)
    busy = slowest_key(chain, KEYS_WHILE_BUSY, selection, "--overlay", "macs")
    yield Row("The same for arrows, while an overlay is computed", busy, "the budget", 0.05, 1)
