"""Every failure that a user can meet, with its status code and exit status."""

from __future__ import annotations

from collections.abc import Iterable


class Error(Exception):
    """A failure with a cause (`message`), what to try next (`hint`) and a TensorFlow status name (`code`)."""

    code = "UNKNOWN"
    exit_status = 3

    def __init__(self, message: str, hint: str | None = None, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        if code is not None:
            self.code = code

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class InputError(Error):
    """Bad usage or input: a file, a name, a value or a missing feed."""

    code = "INVALID_ARGUMENT"
    exit_status = 2


class Misspelt(InputError):
    """A name that is not there, though others like it are. The hint gives those."""

    code = "NOT_FOUND"


class TooManyCalls(InputError):
    """Inlining would give more nodes than is reasonable. Nothing was built to learn that."""

    code = "RESOURCE_EXHAUSTED"


class TensorFlowError(Error):
    """TensorFlow refused or failed."""


class StatusError(TensorFlowError):
    """The library works, and it refused or failed this request."""


class LibraryError(TensorFlowError):
    """The library is missing, lacks a feature or died."""

    code = "UNAVAILABLE"


class TimedOut(Error):
    """The time allowed ran out."""

    code = "DEADLINE_EXCEEDED"
    exit_status = 124


class Interrupted(Error):
    """Ctrl-C, a cancelled job or a client that went away."""

    code = "CANCELLED"
    exit_status = 130


def file_error(error: OSError, path: str, verb: str = "read") -> InputError:
    """The user's version of an OSError on `path`."""
    codes = {FileNotFoundError: "NOT_FOUND", PermissionError: "PERMISSION_DENIED"}
    reason = error.strerror or str(error)
    return InputError(f"cannot {verb} {path}: {reason[:1].lower()}{reason[1:]}", code=codes.get(type(error)))


def listed(names: Iterable[object], most: int = 8) -> str:
    """Names for a message: 'a, b and 12 more'."""
    items = [str(name) for name in names]
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(number: int, noun: str) -> str:
    """'1 node', '2,000 nodes'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def nearest(word: str, names: Iterable[str], most: int = 3) -> list[str]:
    """The names most like `word`, best first. A name's last scope counts too: 'Softmx' finds 'dense/Softmax'."""
    import difflib
    import heapq

    wanted = word[:200].lower()
    letters = set(wanted)
    pairs = {wanted[at : at + 2] for at in range(len(wanted) - 1)}

    def forms(name: str) -> tuple[str, str]:
        lower = name[-200:].lower()
        return lower, lower.rpartition("/")[2]

    def rough(name: str) -> float:
        whole, last = forms(name)
        return sum(pair in whole for pair in pairs) + len(letters.intersection(last)) - abs(len(last) - len(wanted)) / 4

    def likeness(name: str) -> float:
        ratio = max(difflib.SequenceMatcher(None, wanted, form).ratio() for form in forms(name))
        return max(ratio, 0.6) if len(wanted) > 2 and wanted in name.lower() else ratio

    # difflib is too slow for every name of a large graph, so a rough score picks its candidates.
    scored = [(likeness(name), name) for name in heapq.nlargest(300, dict.fromkeys(names), key=rough)]
    return [name for score, name in sorted(scored, key=lambda pair: -pair[0])[:most] if score >= 0.6]


def unknown(what: str, word: str, names: Iterable[str], otherwise: str | None = None) -> InputError:
    """'no WHAT named WORD', with the nearest names, else `otherwise`, else the names that there are."""
    known = list(names)
    message = f"no {what} named {word[:200]!r}"
    if close := nearest(word, known):
        return Misspelt(message, f"nearest: {', '.join(close)}")
    return InputError(message, otherwise or (f"there is: {listed(known)}" if known else None), code="NOT_FOUND")
