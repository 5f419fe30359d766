"""`score SHARDS -o FOLDER/`: check the job, have each shard scored, and add up the totals."""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from contextlib import closing

from tfsh._errors import InputError, counted, listed
from tfsh._formats.input_columns import plan_reading
from tfsh._formats.stream.dataset import DataSet, first_of_each_kind
from tfsh._model import state
from tfsh._notes import current_receiver, discard, notes_to
from tfsh._runtime.client import Client
from tfsh._runtime.session.variables import session_variables
from tfsh._runtime.tables import read_table
from tfsh._tasks.batches.labels import json_float
from tfsh._tasks.batches.reader import DataSource
from tfsh._tasks.request import RunRequest, resolve_request
from tfsh._tasks.runners.any_runtime import runner_factory
from tfsh._tasks.score.sharded.job import ScoringJob, describe_job
from tfsh._tasks.score.sharded.parts import PartFolder, PartSummary, ShardClient, write_part
from tfsh._tasks.score.sharded.shards import Shard, find_shards
from tfsh._tasks.score.task import ScoreDocument, ScoreOptions
from tfsh._tasks.state_use import state_use
from tfsh._urls import is_url
from tfsh._values.compare import compare
from tfsh._values.tensor import Tensor


class ShardedScoreDocument(ScoreDocument):
    """The summary of a `score` into a folder. The totals include the parts that were resumed."""

    shards: int
    resumed: int  # the shards whose parts were there already


def score_to_folder(
    client: Client,
    request: RunRequest,
    data: DataSource,
    folder: str,
    options: ScoreOptions,
    *,
    force: bool = False,
    resume: bool = False,
    dask: str | None = None,
) -> ShardedScoreDocument:
    """Score each shard of `data` into a Parquet file in `folder`.

    With `resume`, the shards that have their parts are left out. `dask` is the address of a scheduler, whose workers
    then do the scoring.
    """
    _check_options(data, folder, force=force, resume=resume)
    client.accept_converted()
    _require_model_as_saved(client, request)
    factory = runner_factory(client, request)
    job = describe_job(client, factory, request, data, folder, options)
    reading = plan_reading(factory.unfed_inputs(job.feeds), (), None)
    _refuse_folder_in_data(job, folder)
    shards = find_shards(DataSet(data.path, job.scope, None, reading))

    parts, totals = PartFolder(job, folder), _Totals()
    finished = set()
    if resume:
        for shard, summary in parts.finished_parts(shards):
            totals.add(shard, summary)
            finished.add(shard.number)
    elif not force:
        parts.refuse_existing_parts()
    missing = [shard for shard in shards if shard.number not in finished]

    client.start_clock(request.timeout)
    if dask is None:
        results = _score_here(client, job, missing)
    else:
        from tfsh._tasks.score.sharded.dask_client import score_on_dask

        results = score_on_dask(dask, job, missing, client.cancel)
    with (
        parts.writing(replace=force),
        closing(results),
        notes_to(first_of_each_kind(current_receiver())),
        client.progress(f"0 of {counted(len(missing), 'shard')}", unit="rows") as advance,
    ):
        rows_read = 0
        for done, (shard, summary) in enumerate(results, 1):
            totals.add(shard, summary)
            shard_rows = summary.totals["rows"] + summary.totals["skipped"]
            rows_read += shard_rows
            advance(shard_rows, rows_read * len(missing) // done, f"{done:,} of {counted(len(missing), 'shard')}")
        if not totals.rows:
            raise InputError("every row is bad" if totals.skipped else f"{data.path} holds no rows")
    return {**totals.document(), "shards": len(shards), "resumed": len(finished)}


def _check_options(data: DataSource, folder: str, *, force: bool, resume: bool) -> None:
    if force and resume:
        raise InputError("--resume keeps the finished parts and --force replaces them", "give one of the two")
    if is_url(folder):
        raise InputError(f"a folder of results must be a path, and {folder} is a URL", "use -o URL.parquet")
    for flag, value in (("--limit", data.limit), ("--carry", data.carry), ("--frame", data.frames)):
        if value:
            raise InputError(f"shards are scored apart from each other, so {flag} cannot apply", "use -o FILE.parquet")


def _refuse_folder_in_data(job: ScoringJob, label: str) -> None:
    """Raise if the results would lie among the shards, where the next run would score them."""
    data_folder = os.path.realpath(os.path.join(job.scope.cwd, job.data.path))
    if os.path.commonpath([data_folder, os.path.realpath(job.folder)]) == data_folder:
        raise InputError(f"{label} is inside the data set {job.data.path}", "name a folder outside it")


def _require_model_as_saved(client: Client, request: RunRequest) -> None:
    """Raise unless a fresh load of the model's files gives the same results, whichever shards it has seen.

    Only then do parts from different processes, or from before and after a kill, belong together.
    """
    model = client.model
    if model.source.is_converted:
        return
    if model.changed_on_disk:
        raise InputError(f"{model.source.path} has changed on disk", "load it again", code="FAILED_PRECONDITION")
    use = state_use(resolve_request(client, request, generate=True).run)
    if use.changes_state:
        changed = listed(sorted(use.variables | use.tables | use.others), 3)
        message = f"each run changes {changed}, so the shards cannot be scored apart from each other"
        raise InputError(message, "use -o FILE.parquet", code="FAILED_PRECONDITION")
    session = client.workspace.live_session
    may_differ = client.options.init or (session is not None and session.used)
    if may_differ and (differing := _state_unlike_a_fresh_load(client)):
        raise InputError(
            f"the parts would not belong together, as another load would have other values for {listed(differing, 3)}",
            "`export` the model with its present weights, and score that",
            code="FAILED_PRECONDITION",
        )


def _state_unlike_a_fresh_load(client: Client) -> list[str]:
    """Return the variables and tables that the session has changed, or that loading draws at random."""
    if not (state.variables(client.model) or state.mutable_tables(client.model)):
        return []
    ours = _read_state(client)
    with client.isolated() as fresh, notes_to(discard):
        theirs = _read_state(fresh)
    return [name for name, value in ours.items() if name not in theirs or not compare(value, theirs[name], 0, 0).same]


def _read_state(client: Client) -> dict[str, Tensor]:
    variables = session_variables(client.session())
    values = variables.read(variables.initialised())
    for table in state.mutable_tables(client.model):
        values[f"the keys of {table}"], values[table] = read_table(client, table)
    return values


def _score_here(
    client: Client, job: ScoringJob, shards: Sequence[Shard]
) -> Generator[tuple[Shard, PartSummary], None, None]:
    """Score the shards one after another, in the client's own workspace."""
    shard_client = ShardClient(client.workspace, client.cancel, client.cwd)
    shard_client.loaded = client.loaded
    for shard in shards:
        client.cancel.check()
        yield shard, write_part(shard_client, job, shard)


class _Totals:
    """Adds up the summaries of parts, and checks that all parts have the same columns."""

    def __init__(self) -> None:
        self.rows = self.skipped = 0
        self._correct: int | None = None
        self._error_sum: float | None = None
        self._first: tuple[Shard, str] | None = None  # the first shard with a part, and its columns

    def add(self, shard: Shard, summary: PartSummary) -> None:
        """Add one shard."""
        totals = summary.totals
        self.rows += totals["rows"]
        self.skipped += totals["skipped"]
        if "accuracy" in totals:
            self._correct = (self._correct or 0) + round(totals["accuracy"] * totals["rows"])
        if "mean_error" in totals:
            self._error_sum = (self._error_sum or 0.0) + float(totals["mean_error"]) * totals["rows"]
        if summary.columns is None:
            return
        self._first = self._first or (shard, summary.columns)
        first_shard, columns = self._first
        if summary.columns != columns:
            raise InputError(
                f"the parts would not be one data set: {first_shard.label} gives {columns},"
                f" and {shard.label} gives {summary.columns}",
                "give each column of --keep the same type in every shard",
            )

    def document(self) -> ScoreDocument:
        """Return the totals over all shards."""
        document = ScoreDocument(rows=self.rows, skipped=self.skipped)
        if self._correct is not None:
            document["accuracy"] = self._correct / self.rows
        if self._error_sum is not None:
            document["mean_error"] = json_float(self._error_sum / self.rows)
        return document
