"""The bytes behind an @: a file, a pipe, standard input or a URL, and which format they are in."""

from __future__ import annotations

import io
import os
import re
from typing import BinaryIO, Literal

from tfsh._errors import InputError, file_error, nearest
from tfsh._files import decode_text, read_bytes, text_encoding
from tfsh._paths import user_path
from tfsh._urls import is_url
from tfsh._values.limits import MAP_FROM_BYTES, MAX_FILE_BYTES, MAX_TEXT_BYTES, too_large
from tfsh._values.scope import Scope

Format = Literal["npy", "npz", "image", "json", "table", "proto", "raw"]

_IMAGE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|P[1-6]\s+(?:#|\d+\s+\d)", re.DOTALL
)
_JSON = re.compile(
    r"""(?:\s|//[^\n]*\n|/\*[^*]*\*/)*(?:\{|\[\s*(?:[-\d.\[\]{"'/]|b["']|(?i:true|false|nan|inf|null)|$))"""
)
_OTHERS = {
    rb"\x80[\x02-\x05]": ("a Python pickle, which tfsh never loads because it can run code", "save it with numpy.save"),
    rb"version https://git-lfs": ("a Git LFS pointer, not the data", "fetch the data with: git lfs pull"),
    rb"(?i)\s*<(?:!doctype html|html)": ("a web page, not the data", "download the raw file"),
    rb"\x1f\x8b": ("compressed with gzip", "feed it through a pipe: gunzip -c FILE | tfsh ... x=@-"),
    rb"\x89HDF": ("an HDF5 file", "save the array with numpy.save"),
    rb"\xd0\xcf\x11\xe0": ("a spreadsheet or another Office file", "save it as CSV"),
    rb"PAR1": ("a Parquet file", "save it as CSV or .npz"),
}


def local_path(path: str, scope: Scope) -> str | None:
    return None if path == "-" or is_url(path) else user_path(scope.cwd, path)


def _unfenced(text: str) -> str:
    """Without the ``` lines that come along when data is copied from Markdown. Line numbers stay."""
    text = text.lstrip("\ufeff")
    fence = re.match(r"```\w*(?=\r?\n)", text)
    return text[fence.end() :].rstrip().removesuffix("```") if fence else text


class Source:
    """A large regular file stays on disk, as `mappable`, until its content is asked for."""

    def __init__(self, path: str, scope: Scope) -> None:
        self.label = "standard input" if path == "-" else path
        self.reference = f"@{path}"
        self.extension = os.path.splitext(path)[1].lower()
        self.mappable: str | None = None
        self._data = b""
        if "\0" in path or not path:
            raise InputError(f"{path!r} is not a file name")
        if not scope.files:
            raise InputError(f"only a literal may stand here, not the file @{path}")
        local = local_path(path, scope)
        if local is not None:
            self._open(local)
        elif path != "-":
            if scope.read is None:
                scheme = path.partition(":")[0]
                hint = f"copy it to a local file, or load a filesystem plugin for {scheme}://"
                raise InputError(f"cannot read {path}: it is a URL", hint)
            self._data = scope.read(path)
        elif scope.stdin is None:
            raise InputError("@- reads standard input, which is not free here", "name a file instead: @x.npy")
        else:
            self._data = scope.stdin()
        if self.mappable is None:
            self.size, self.head = len(self._data), self._data[:4096]

    def _open(self, path: str) -> None:
        try:
            self.size = os.stat(path).st_size
            if os.path.isfile(path) and self.size > MAP_FROM_BYTES:
                with open(path, "rb") as file:
                    self.head = file.read(4096)
                self.mappable = path
                return
        except OSError as error:
            failure = file_error(error, self.label)
            folder, base = os.path.split(path)
            if os.access(folder or ".", os.R_OK) and os.path.isdir(folder or ".") and failure.code == "NOT_FOUND":
                close = [
                    os.path.join(os.path.dirname(self.label), name) for name in nearest(base, os.listdir(folder or "."))
                ]
                failure.hint = f"nearest: {', '.join(close)}" if close else None
            raise failure from None
        except ValueError:
            raise InputError(f"{self.label!r} is not a file name") from None
        self._data = read_bytes(path, MAX_FILE_BYTES)

    def data(self) -> bytes:
        return read_bytes(self.mappable, MAX_FILE_BYTES) if self.mappable else self._data

    def stream(self) -> BinaryIO:
        return open(self.mappable, "rb") if self.mappable else io.BytesIO(self._data)

    def text(self) -> str:
        if self.size > MAX_TEXT_BYTES:
            raise too_large(f"{self.label} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for text", "use .npy")
        return _unfenced(decode_text(self.data(), self.label))

    def format(self) -> Format:
        """By content. Only raw bytes, which can look like anything, go by their extension."""
        head = self.head
        if head.startswith(b"\x93NUMPY"):
            return "npy"
        if self.extension in (".raw", ".bin"):
            return "raw"
        if not head:
            raise InputError(f"{self.label} is empty")
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return "npz"
        if _IMAGE.match(head):
            return "image"
        for mark, (what, hint) in _OTHERS.items():
            if re.match(mark, head):
                raise InputError(f"{self.label} is {what}", hint)
        text = _unfenced(head.decode(text_encoding(head), "replace"))
        if head[0] == 8 or re.match(r"\s*(?:#.*\n\s*)*dtype\s*:\s*DT_", text):  # field 1, the dtype
            return "proto"
        if self.extension in (".npy", ".npz", ".png", ".jpg", ".jpeg", ".pb"):
            kind = "TensorProto" if self.extension == ".pb" else f"{self.extension} file"
            raise InputError(f"{self.label} is not a {kind}", f"to feed its bytes as a string: bytes({self.reference})")
        if control := re.search("[\0-\x08]", text):
            if self.extension in (".csv", ".tsv", ".txt", ".json"):
                line = text.count("\n", 0, control.start()) + 1
                raise InputError(f"{self.label} is not text: line {line} holds {control[0]!r}", "save it as UTF-8")
            raise InputError(
                f"{self.label} is in no format that tfsh knows",
                f"name it .raw if it holds bare numbers, or feed it as a string: bytes({self.reference})",
            )
        json = self.extension in (".json", ".jsonl", ".ndjson")
        return "json" if json or (self.extension not in (".csv", ".tsv") and _JSON.match(text)) else "table"
