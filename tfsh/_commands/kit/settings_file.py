"""The settings file. One line of it is changed at a time, so that comments and unknown keys stay as they are."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tfsh._errors import InputError, file_error
from tfsh._files import decode_text, read_bytes, text_encoding, write_whole

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LIMIT = 1 << 20


def _parse(text: str, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}", "mend it or remove it; it was left as it is") from None


def read(path: str) -> dict[str, Any]:
    return _parse(decode_text(read_bytes(path, _LIMIT), path), path)


def _edits(text: str, name: str, value: str | None) -> Iterator[str]:
    """Texts that may have the new value. A line that looks like the setting's may be in a table or a string."""
    pattern = rf"""^([ \t]*["']?{name}["']?[ \t]*=[ \t]*)[^#\n]*?([ \t]*(#.*)?)$\n?"""
    for found in re.finditer(pattern, text, re.MULTILINE):
        line = f"{found[1]}{value}{found[2]}\n" if value else f"{found[3]}\n" if found[3] else ""
        yield text[: found.start()] + line + text[found.end() :]
    line = f"{name} = {value}\n" if value else ""
    yield text + "\n" * (text[-1:] not in ("", "\n")) + line
    yield line + text


def write(path: str, name: str, value: bool | int | str | None) -> None:
    """Set `name`, or with None remove it."""
    data = read_bytes(path, _LIMIT) if os.path.exists(path) else b""
    text = decode_text(data, path)
    wanted = {key: each for key, each in _parse(text, path).items() if key != name}
    wanted |= {} if value is None else {name: value}

    def is_right(edit: str) -> bool:
        with suppress(InputError):  # by repr, since a NaN is not equal to itself
            return repr(sorted(_parse(edit, path).items())) == repr(sorted(wanted.items()))
        return False

    edited = next(filter(is_right, _edits(text, name, None if value is None else str(value).lower())), None)
    if edited is None:
        raise InputError(f"cannot change {name} in {path} and keep the rest as it is", "edit the file yourself")
    encoding = text_encoding(data)
    if "\r\n" in data.decode(encoding, "replace"):
        edited = edited.replace("\n", "\r\n")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except OSError as error:
        raise file_error(error, path, "write") from None
    with write_whole(path, force=True) as file:
        file.write(edited.encode(encoding))
