"""Read files with a size limit and in any common text encoding, and write files atomically."""

from __future__ import annotations

import codecs
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from typing import IO, BinaryIO

from tfsh._errors import InputError, file_error
from tfsh._notes import note

ENCODING_HINT = "name its encoding with --csv encoding=NAME, or save it as UTF-8"
WIDE_ENCODINGS = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
# What Windows saves in Europe, the Americas, China, Japan and Korea, and what Unix in Japan does.
_LEGACY_ENCODINGS = [f"cp{page}" for page in (932, 949, *range(1250, 1255))] + ["gb18030", "big5hkscs", "euc_jis_2004"]
_MIN_CONFIDENCE = 0.03  # below this, chardet has seen too few letters to rule out Windows-1252
_NON_ASCII_WORD = re.compile(rb'(?<![^\s,;"])[^\s,;"\x80-\xff]*[\x80-\xff][^\s,;"]*')
_SAMPLE_WORDS = 5000
_HEAD_BYTES = 4096


def _confidences(data: bytes, encodings: list[str]) -> dict[str, float]:
    """Return chardet's confidence in each of `encodings` that `data` may have, likeliest first."""
    import chardet

    found = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=len(data),
        include_encodings=encodings,
        no_match_encoding="cp1252" if "cp1252" in encodings else None,  # it warns of one that is not included
        compat_names=False,
    )
    return {each["encoding"]: each["confidence"] for each in found if each["encoding"]}


def is_wide_encoding(encoding: str) -> bool:
    """Return whether ASCII text has other bytes in this encoding, as it has in UTF-16."""
    return "\n".encode(encoding) != b"\n"


def head_encoding(head: bytes) -> str:
    """Return the form of UTF-16 or UTF-32 that a text starts in, or else "utf-8", which is right for its ASCII."""
    head = head[:_HEAD_BYTES]
    if b"\0" not in head and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-8"
    encoding = next(iter(_confidences(head, ["utf-8", *WIDE_ENCODINGS])), "")
    return encoding if encoding in WIDE_ENCODINGS else "utf-8"


def head_text(head: bytes, encoding: str | None = None) -> str:
    """Decode the first bytes of a file, for telling what format it has."""
    return head.decode(encoding or head_encoding(head), "replace").removeprefix("\ufeff")


def detect_encoding(data: bytes, name: str, strict: bool = False) -> str:
    """Detect the encoding of `data`, and give a note if it is a legacy one. `name` is for messages.

    With `strict`, raise InputError if another encoding is nearly as likely, and would give other text.
    """
    encoding = head_encoding(data)
    with suppress(UnicodeDecodeError):
        if encoding in WIDE_ENCODINGS or data.decode(encoding):
            return encoding
    # The numbers of a table would only dilute the evidence.
    words = list(dict.fromkeys(_NON_ASCII_WORD.findall(data)))[:_SAMPLE_WORDS]
    confidences = _confidences(b" ".join(words), _LEGACY_ENCODINGS) if words else {}
    if not confidences:
        return encoding
    if strict:
        _refuse_guess(words, confidences, name)
    legacy = next(iter(confidences))
    note(f"{name} is not UTF-8; read it as {legacy}")
    return legacy


def _refuse_guess(words: list[bytes], confidences: dict[str, float], name: str) -> None:
    """Raise InputError if an encoding that is nearly as likely as the first reads one of the words differently."""
    (chosen, best), *others = confidences.items()
    rivals = [other for other, confidence in others if 3 * confidence + 0.002 > best]
    for rival in [*rivals, "cp1252"] if best < _MIN_CONFIDENCE else rivals:
        for word in words:
            first, second = word.decode(chosen, "replace"), word.decode(rival, "replace")
            if first != second and "\ufffd" not in second:
                readings = f"{first[:40]!r} in {chosen} or {second[:40]!r} in {rival}"
                hint = f"name it, as with --csv encoding={chosen} or --csv encoding={rival}, or save it as UTF-8"
                raise InputError(f"{name} is not UTF-8, and its encoding is not clear: it has {readings}", hint)


def decode_text(data: bytes, name: str, encoding: str | None = None, strict: bool = False) -> str:
    """Decode `data`, with Unix line ends. Without an `encoding`, `detect_encoding` chooses one."""
    encoding = encoding or detect_encoding(data, name, strict)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(f"{name} is not {encoding.upper()} text, or was cut off", "save it as UTF-8") from None
    # Ctrl-Z ends a file that DOS tools wrote.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_bytes(path: str, limit: int) -> bytes:
    """Return a file's content, or fail if it exceeds `limit` bytes. A pipe or a device is read no further."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size <= limit:
                data = file.read() if stat.S_ISREG(status.st_mode) else read_up_to(file, limit + 1)
                if len(data) <= limit:
                    return data
    except OSError as error:
        raise file_error(error, path) from None
    except ValueError:
        raise InputError(f"{path!r} is not a file name") from None
    raise InputError(f"{path} is larger than the limit of {limit >> 20:,} MiB", code="RESOURCE_EXHAUSTED")


def read_up_to(file: BufferedIOBase | IO[bytes], size: int) -> bytes:
    """Read a stream until it ends or `size` bytes have been read."""
    data = bytearray()
    while len(data) < size and (chunk := file.read(min(size - len(data), 1 << 20))):
        data += chunk
    return bytes(data)


def read_text(path: str, limit: int = 64 << 20, encoding: str | None = None, strict: bool = False) -> str:
    """Return a file's text, in `encoding` or else in the one that `detect_encoding` chooses."""
    return decode_text(read_bytes(path, limit), path, encoding, strict)


def file_stamp(file: str) -> tuple[int, ...]:
    """Return a regular file's size, modification time and inode, to detect changes by. Otherwise return ()."""
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return (status.st_size, status.st_mtime_ns, status.st_ino) if os.path.isfile(file) else ()


def refuse_existing(path: str, force: bool) -> None:
    """Fail unless `path` may be written. Call it before work whose result would otherwise be lost."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder")
    if not force and os.path.isfile(path):
        raise InputError(f"{path} already exists", "add --force to replace it", code="ALREADY_EXISTS")


@contextmanager
def write_atomically(path: str, force: bool = False) -> Iterator[BinaryIO]:
    """Open `path` for an atomic write: the file appears, complete, only if the block succeeds."""
    refuse_existing(path, force)
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device, which a rename would destroy
            with open(path, "wb") as stream:
                yield stream
            return
        target = os.path.realpath(path)
        folder = os.path.dirname(target)
        temporary = os.path.join(folder, f".tfsh-{os.urandom(6).hex()}.part")
        try:
            unnamed = _open_unnamed(folder)
            with unnamed or open(temporary, "xb") as file:
                yield file
                file.flush()
                if unnamed:
                    _link_unnamed(file, temporary)
            refuse_existing(path, force)
            if os.path.exists(target):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            os.replace(temporary, target)
        finally:
            with suppress(OSError):
                os.unlink(temporary)
    except OSError as error:
        raise file_error(error, path, "write") from None


def _open_unnamed(folder: str) -> BinaryIO | None:
    """Open an unnamed file, which leaves nothing behind if this process is killed. Return None where unsupported."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return None


def _link_unnamed(file: BinaryIO, path: str) -> None:
    """Link an unnamed file into its folder as `path`."""
    descriptors = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(file.fileno()), path, src_dir_fd=descriptors, follow_symlinks=True)
    finally:
        os.close(descriptors)


def user_folder(kind: str) -> str:
    """Return tfsh's XDG folder for 'cache', 'config', 'data' or 'state'. It may not exist or be writable."""
    default = {"cache": "~/.cache", "config": "~/.config", "data": "~/.local/share", "state": "~/.local/state"}[kind]
    base = os.environ.get(f"XDG_{kind.upper()}_HOME", "")
    # The specification says to ignore a relative path.
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser(default), "tfsh")
