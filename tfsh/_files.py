"""Files as people save them, and files written whole or not at all."""

from __future__ import annotations

import codecs
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from typing import IO, BinaryIO

from tfsh._errors import InputError, file_error

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def text_encoding(data: bytes, whole: bool = False) -> str:
    """The codec of a text: UTF-8, UTF-16, UTF-32 or Windows-1252. Unless it is `whole`, `data` is only its start."""
    # Nearly any bytes are valid UTF-16, so it is a candidate only with its mark, or the NULs of digits and letters.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or data.count(0) > len(data) / 4
    with suppress(UnicodeDecodeError):
        # Valid UTF-8 needs no guess: the library would take a short text, such as €5 or 20 °C, for Windows-1252.
        if not wide:
            codecs.utf_8_decode(data, "strict", whole)
            return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    from charset_normalizer import from_bytes

    sample = data if whole or not wide else data[: len(data) // 4 * 4]
    candidates = ["utf_8", *_WIDE] if wide else ["cp1252"]
    match = from_bytes(sample, cp_isolation=candidates, threshold=100.0, preemptive_behaviour=False).best()
    return codecs.lookup(match.encoding).name if match else "utf-8"


def decode_text(data: bytes, name: str) -> str:
    """The text in `data`, with Unix line ends."""
    try:
        text = data.decode(text_encoding(data, whole=True))
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} is not valid UTF-8, UTF-16 or Windows-1252 at byte {error.start}", "save it as UTF-8"
        ) from None
    # Ctrl-Z ends a file that DOS tools wrote.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_bytes(path: str, limit: int) -> bytes:
    """A file's content, refused past `limit` bytes. Pipes and devices are read no further than that."""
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
    """A stream to its end, or to `size` bytes."""
    data = bytearray()
    while len(data) < size and (chunk := file.read(min(size - len(data), 1 << 20))):
        data += chunk
    return bytes(data)


def read_text(path: str, limit: int = 64 << 20) -> str:
    return decode_text(read_bytes(path, limit), path)


def stamp_of(file: str) -> tuple[int, ...]:
    """Changes when the file does; empty for what is not a regular file."""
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
def write_whole(path: str, force: bool = False) -> Iterator[BinaryIO]:
    """Open `path` for writing. It appears, complete, only if the block succeeds."""
    refuse_existing(path, force)
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device, which a rename would destroy
            with open(path, "wb") as stream:
                yield stream
            return
        target = os.path.realpath(path)
        folder = os.path.dirname(target)
        draft = os.path.join(folder, f".tfsh-{os.urandom(6).hex()}.part")
        try:
            nameless = _open_nameless(folder)
            with nameless or open(draft, "xb") as file:
                yield file
                file.flush()
                if nameless:
                    _give_name(file, draft)
            refuse_existing(path, force)
            if os.path.exists(target):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            os.replace(draft, target)
        finally:
            with suppress(OSError):
                os.unlink(draft)
    except OSError as error:
        raise file_error(error, path, "write") from None


def _open_nameless(folder: str) -> BinaryIO | None:
    """A file that leaves nothing behind even if this process is killed, where the system has them."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return None


def _give_name(file: BinaryIO, path: str) -> None:
    descriptors = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(file.fileno()), path, src_dir_fd=descriptors, follow_symlinks=True)
    finally:
        os.close(descriptors)


def user_folder(kind: str) -> str:
    """tfsh's XDG folder for 'cache', 'config', 'data' or 'state'. It may not exist, and may not be writable."""
    default = {"cache": "~/.cache", "config": "~/.config", "data": "~/.local/share", "state": "~/.local/state"}[kind]
    base = os.environ.get(f"XDG_{kind.upper()}_HOME", "")
    # The specification says to ignore a relative path.
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser(default), "tfsh")
