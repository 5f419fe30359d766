"""The prompt's history: a JSON string a line, only ever appended to, so that several prompts can share the file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit.history import History

from tfsh._files import user_folder

_RECALLED = 1 << 20  # bytes, from the end
_LONGEST = 20_000  # characters; a pasted tensor would push everything else out


class FileHistory(History):
    """Where the file cannot be read or written, the history lasts as long as the prompt."""

    def __init__(self) -> None:
        super().__init__()
        self.path = os.path.join(user_folder("state"), "history")
        self.saving = True

    def load_history_strings(self) -> Iterator[str]:
        lines: list[bytes] = []
        with suppress(OSError), open(self.path, "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _RECALLED, 0))
            lines = file.read(_RECALLED).splitlines()
        for line in reversed(lines):
            with suppress(ValueError):
                if line[:1] == b'"':
                    yield json.loads(line)

    def store_string(self, string: str) -> None:
        if self.saving and not string.startswith(" ") and len(string) <= _LONGEST:
            with suppress(OSError):
                os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
                with open(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
                    file.write(f"{json.dumps(string)}\n".encode())
