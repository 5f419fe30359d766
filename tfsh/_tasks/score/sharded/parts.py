"""Write the Parquet file for one shard, and manage the folder of such parts.

Each part records in its footer what made it and what it counted. So a part and its record appear together, and the
folder needs no other file for --resume.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from tfsh._cancel import CancelToken
from tfsh._errors import InputError, file_error, listed
from tfsh._files import write_atomically
from tfsh._formats.stream.file_batch import FILE
from tfsh._formats.stream.file_writers import parquet_writer
from tfsh._formats.stream.result_batch import ResultBatch
from tfsh._runtime.client import Client
from tfsh._tasks.batches.reader import NoRowsError
from tfsh._tasks.score.sharded.job import ScoringJob
from tfsh._tasks.score.sharded.shards import Shard, stamp_of
from tfsh._tasks.score.task import ScoreDocument, score_into
from tfsh._text import printable
from tfsh._values.tensor import Tensor

_PART_NAME = re.compile(r"part-(\d{6,})\.parquet")
_RECORD_KEY = "tfsh.score"
# Readers of Parquet folders ignore names that start with an underscore.
_SUCCESS_FILE = "_SUCCESS"
_REPLACED_FOLDER = "_replaced"


class PartSummary(NamedTuple):
    """The totals of one shard, and the columns of its part. A shard that gave no row has no part and no columns."""

    totals: ScoreDocument
    columns: str | None = None


class ShardClient(Client):
    """The client for one shard. It shows no progress and keeps the time limit, as both belong to the whole command."""

    def start_clock(self, timeout: float | None) -> CancelToken:
        return self.cancel


def part_path(folder: str, shard: Shard) -> str:
    """Return where a shard's results go. The names sort in the order of the rows."""
    return os.path.join(folder, f"part-{shard.number:06d}.parquet")


def write_part(client: ShardClient, job: ScoringJob, shard: Shard) -> PartSummary:
    """Score a shard into its part, which appears whole or not at all. Doing it twice gives the same part."""
    client.accept_converted()
    path = part_path(job.folder, shard)
    data = job.data._replace(scope=job.scope, open_rows=shard.open)
    footer: dict[str, str] = {}
    totals = ScoreDocument(rows=0, skipped=0)
    try:
        with write_atomically(path, force=True) as file, parquet_writer(file, footer) as write:
            totals = score_into(
                client,
                job.run_request(client),
                data,
                lambda results: write(_with_origin(results, shard)),
                job.options,
                may_skip_all=True,
            )
            if not totals["rows"]:
                raise NoRowsError("every row was skipped")
            if stamp_of(shard.paths, job.scope) != shard.stamp:
                raise InputError(f"{shard.label} changed while it was scored", "run it again with --resume")
            footer[_RECORD_KEY] = json.dumps({**_origin_record(job, shard), "totals": totals})
    except NoRowsError:
        return PartSummary(totals)
    return PartSummary(totals, _read_footer(path)[1])


def _with_origin(results: ResultBatch, shard: Shard) -> ResultBatch:
    """Give results the name of their file, and number the rows from the start of that file."""
    numbers = Tensor(results.row_numbers.dtype, results.row_numbers.array + shard.first_row)
    if shard.files_are_rows:  # each row has its file already
        return results._replace(row_numbers=numbers)
    file = pa.repeat(pa.scalar(printable(shard.paths[0])), len(numbers.array))
    kept = {f"data.{name}" if name == FILE else name: column for name, column in results.kept.items()}
    return results._replace(row_numbers=numbers, kept={FILE: file, **kept})


def _origin_record(job: ScoringJob, shard: Shard) -> dict[str, str]:
    return {"model": job.model_digest, "options": job.options_digest, "shard": shard.label, "stamp": shard.stamp}


def _read_footer(path: str) -> tuple[dict[str, Any], str]:
    """Return a part's record, and a description of its columns."""
    try:
        metadata = pyarrow.parquet.read_metadata(path)
        record = json.loads((metadata.metadata or {})[_RECORD_KEY.encode()])
    except (pa.ArrowException, OSError, KeyError, ValueError):
        raise InputError(f"{path} is damaged, or is not a part that `score` wrote", "remove it") from None
    return record, ", ".join(f"{field.name} {field.type}" for field in metadata.schema.to_arrow_schema())


class PartFolder:
    """The folder that a job writes. `label` is its path as the user wrote it."""

    def __init__(self, job: ScoringJob, label: str) -> None:
        self._job = job
        self._label = label
        self._path = job.folder

    def _part_names(self) -> list[str]:
        """List the parts. Any other file that a reader would take for a part of the data set is an error."""
        try:
            names = sorted(os.listdir(self._path)) if os.path.lexists(self._path) else []
        except OSError as error:
            raise file_error(error, self._label) from None
        if others := [name for name in names if name[0] not in "._" and not _PART_NAME.fullmatch(name)]:
            message = f"{self._label} holds files that are not parts of a score: {listed(others, 3)}"
            raise InputError(message, "name a new folder", code="ALREADY_EXISTS")
        return [name for name in names if _PART_NAME.fullmatch(name)]

    def refuse_existing_parts(self) -> None:
        """Raise if the folder holds results already."""
        if self._part_names():
            hint = "add --resume to score only the missing shards, or --force to replace the results"
            raise InputError(f"{self._label} already holds results", hint, code="ALREADY_EXISTS")

    def finished_parts(self, shards: Sequence[Shard]) -> Iterator[tuple[Shard, PartSummary]]:
        """Yield the shards that have their parts. Raise at a part that this job would not have made."""
        for name in self._part_names():
            number = int(name.removeprefix("part-").removesuffix(".parquet"))
            record, columns = _read_footer(os.path.join(self._path, name))
            if reason := self._mismatch(record, shards[number] if number < len(shards) else None):
                message = f"cannot resume: {os.path.join(self._label, name)} {reason}"
                raise InputError(message, "start again with --force, or name a new folder", code="FAILED_PRECONDITION")
            yield shards[number], PartSummary(record["totals"], columns)

    def _mismatch(self, record: dict[str, Any], shard: Shard | None) -> str | None:
        if record["model"] != self._job.model_digest:
            return "was made by another model"
        if record["options"] != self._job.options_digest:
            return "was made with other options or feeds"
        if shard is None or record["shard"] != shard.label:
            return f"was made from {record['shard']}, and the list of shards has changed since"
        if record["stamp"] != shard.stamp:
            return f"was made from {shard.label}, which has changed since"
        return None

    @contextmanager
    def writing(self, *, replace: bool) -> Iterator[None]:
        """Make the folder ready for parts, and mark it as complete if the block succeeds.

        With `replace`, the old parts are set aside. They come back if the block fails before it has written any.
        """
        old_folder = os.path.join(self._path, _REPLACED_FOLDER)
        success_file = os.path.join(self._path, _SUCCESS_FILE)
        is_new = not os.path.lexists(self._path)
        old_names = self._part_names() if replace else []
        try:
            os.makedirs(old_folder, exist_ok=True)
            if os.path.exists(success_file):
                old_names.append(_SUCCESS_FILE)
            _move(old_names, self._path, old_folder)
            try:
                yield
            except BaseException:
                if not self._part_names():
                    _move(old_names, old_folder, self._path)
                    with suppress(OSError):  # the folders stay if anything is in them
                        os.rmdir(old_folder)
                        if is_new:
                            os.rmdir(self._path)
                elif not replace:
                    shutil.rmtree(old_folder)
                raise
            shutil.rmtree(old_folder)
            open(success_file, "wb").close()
        except OSError as error:
            raise file_error(error, self._label, "write") from None


def _move(names: Sequence[str], source: str, target: str) -> None:
    for name in names:
        os.replace(os.path.join(source, name), os.path.join(target, name))
