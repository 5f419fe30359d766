"""Files as people save them, and files written whole or not at all."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from typing import IO, TYPE_CHECKING, BinaryIO

from tfsh._errors import InputError, file_error

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# In the order of preference. Latin-1 reads any bytes, so that stray ones do not make a text pass for UTF-16.
_NARROW = ["utf_8", "cp1252", "latin_1"]
WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_SAMPLE_BYTES = 4000


def text_encoding(data: bytes) -> str:
    """The codec of a text: the most preferred of those that read it, and not as a string of NULs."""
    from charset_normalizer import from_bytes

    # No reading is dropped for looking odd: a list of symbols, or of tokens in many scripts, is still text.
    readings = from_bytes(data, cp_isolation=_NARROW + WIDE, threshold=100.0, preemptive_behaviour=False)
    texts = [reading for reading in readings if str(reading).count("\0") <= len(data) / 4]
    return min(texts, key=_preference).encoding if texts else "utf_8"


def _preference(reading: CharsetMatch) -> tuple[int, int]:
    if reading.encoding in _NARROW:
        return _NARROW.index(reading.encoding), 0
    # In the wrong byte order, digits and letters become ideographs, which are longer in UTF-8.
    return len(_NARROW), len(reading.output())


def head_encoding(head: bytes) -> str:
    """The codec of a text that starts with `head`, which may end inside a character."""
    last = min(len(head), _SAMPLE_BYTES) // 2 * 2
    ends = (end for end in range(last, 0, -4) if head[end : end + 2].isascii())
    return text_encoding(head[: next(ends, last)])


def head_text(head: bytes) -> str:
    """The start of a text, to tell its kind by."""
    return head.decode(head_encoding(head), "replace").removeprefix("\ufeff")


def decode_text(data: bytes, name: str) -> str:
    """The text in `data`, with Unix line ends."""
    try:
        text = data.decode(text_encoding(data)).removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not text, or is UTF-16 that was cut off", "save it as UTF-8") from None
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
