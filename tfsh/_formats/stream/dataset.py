"""Turn a DATA argument into batches of rows, from one file or from many."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from tfsh._errors import InputError
from tfsh._formats.file_source import FileSource, local_path
from tfsh._formats.row_reader import ReadPlan, read_batches
from tfsh._formats.scope import ValueScope
from tfsh._formats.stream.data_files import find_data_files
from tfsh._formats.stream.input_stream import CancelCheck, Stdin, StdinReader
from tfsh._formats.tables.column_batch import ColumnBatch
from tfsh._notes import Receiver, current_receiver

if TYPE_CHECKING:
    from tfsh._formats.stream.frames import FrameSettings

_FORMATS_WITHOUT_ROWS = ("image", "wav", "raw", "proto", "unknown")
_FILES_PER_BATCH = 16


class DataSet:
    """The rows in a file, a folder, a glob pattern or standard input.

    `total` is the number of rows, or an estimate from those read so far. It is None until something is known.
    """

    def __init__(
        self,
        word: str,
        scope: ValueScope,
        stdin: Stdin | None,
        reading: ReadPlan,
        files: tuple[list[str], bool] | None = None,
    ) -> None:
        """`files` takes the place of what `find_data_files` would return for `word`."""
        self.word = word
        self.scope = scope
        self.stdin = stdin
        self.reading = reading
        self.paths, self._are_shards = files or find_data_files(word, scope, reading.one_input)
        self.total: int | None = None

    def files_are_rows(self) -> bool:
        """Return whether each file is one row, as an image is. It reads ahead, so do not ask this of a pipe."""
        if not self._are_shards:
            return True
        for path in self.paths:
            source = FileSource(path, self.scope)
            source.decompress()
            if source.head:
                return source.detected_format() in _FORMATS_WITHOUT_ROWS
        return False

    def batches(self, check: CancelCheck) -> Generator[ColumnBatch, None, None]:
        """Yield the rows in batches. `check` is called while waiting for a pipe, and may raise to cancel."""
        if not self._are_shards:
            yield from self._file_batches()
            return
        sizes = [max(_size(local_path(path, self.scope)), 1) for path in self.paths]
        all_bytes = sum(sizes)
        rows = bytes_done = 0
        for path, size in zip(self.paths, sizes, strict=True):
            source = FileSource(path, self.scope, lambda: self._open_stdin(check))
            source.decompress()
            if not rows and path != "-" and source.head and source.detected_format() in _FORMATS_WITHOUT_ROWS:
                yield from self._file_batches()
                return
            rows_before = rows
            for batch in read_batches(source, self.reading):
                rows += batch.size
                fraction = (rows - rows_before) / batch.file_rows if batch.file_rows else source.fraction_read()
                self.total = round(rows * all_bytes / (bytes_done + size * fraction)) if fraction else None
                yield batch
            bytes_done += size
        self.total = rows

    def frames(self, settings: FrameSettings, check: CancelCheck) -> Generator[ColumnBatch, None, None]:
        """Like `batches`, for a WAV file that has a row for each frame."""
        from tfsh._formats.stream.frames import frame_batches

        if len(self.paths) > 1:
            raise InputError(f"--frame cuts one WAV file into rows, and {self.word} has {len(self.paths):,} files")
        source = FileSource(self.paths[0], self.scope, lambda: self._open_stdin(check))
        source.decompress()
        for batch in frame_batches(source, settings):
            self.total = batch.file_rows
            yield batch

    def _open_stdin(self, check: CancelCheck) -> StdinReader:
        if self.stdin is None:
            raise InputError("- reads standard input, which is not available here", "name a file instead")
        return StdinReader(self.stdin, check)

    def _file_batches(self) -> Iterator[ColumnBatch]:
        """Yield batches in which each file is one row."""
        from tfsh._formats.stream.file_batch import FileBatch

        paths = self.paths[: self.reading.limit]
        self.total = len(paths)
        receiver = first_of_each_kind(current_receiver())
        for start in range(0, len(paths), _FILES_PER_BATCH):
            yield FileBatch(self.word, paths[start : start + _FILES_PER_BATCH], self.scope, receiver)


class ArrowDataSet(DataSet):
    """The rows of an Arrow table or record batch in memory."""

    def __init__(self, table: Any, scope: ValueScope, reading: ReadPlan) -> None:
        super().__init__("the table", scope, None, reading, ([], True))
        self._table = table
        self.total = len(table)

    def batches(self, check: CancelCheck) -> Generator[ColumnBatch, None, None]:
        from tfsh._formats.tables.arrow_tables import table_batches

        yield from table_batches(self._table, self.word)


def _size(path: str | None) -> int:
    return os.path.getsize(path) if path and os.path.isfile(path) else 0


def first_of_each_kind(receiver: Receiver) -> Receiver:
    """Wrap `receiver` so that a note such as "rotated it" is given for the first file only."""
    first_notes: dict[str, str] = {}

    def once(text: str) -> None:
        kind = re.sub(r"[\d,]+", "", text.rpartition(": ")[2])
        if first_notes.setdefault(kind, text) is text:
            receiver(f"{text}; the same goes for any other such file")

    return once
