"""Describe a `score` command as plain data, which another process can run and a later command can compare with."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfsh._errors import InputError, file_error
from tfsh._feeds.user_values import Feed, ShapelessFeed, tensor_feed, text_feeds
from tfsh._formats.scope import ValueScope
from tfsh._formats.tensor_proto import to_proto
from tfsh._graph.dtypes import TensorSpec
from tfsh._model import state
from tfsh._model.model import Model
from tfsh._model.options import LoadOptions
from tfsh._runtime.client import Client
from tfsh._tasks.batches.reader import DataSource, shared_feeds_of
from tfsh._tasks.request import RunRequest
from tfsh._tasks.runners.runner import RunnerFactory
from tfsh._tasks.score.task import ScoreOptions
from tfsh._urls import is_url
from tfsh._values.tensor import Tensor


class ScoringJob(NamedTuple):
    """Everything that scoring a shard takes, apart from the shard. Paths are absolute, or relative to `scope.cwd`."""

    model: str
    load_options: LoadOptions
    library: str | None
    request: RunRequest  # without its feeds
    feeds: Mapping[str, Tensor | str]  # those that all rows share; text is a generator such as `ones`
    scope: ValueScope
    data: DataSource  # without its scope
    options: ScoreOptions
    folder: str
    model_digest: str
    options_digest: str = ""

    def run_request(self, client: Client) -> RunRequest:
        """Return the request with its feeds, for the model that `client` has loaded."""
        feeds: dict[str, Feed] = {}
        for name, value in self.feeds.items():
            if isinstance(value, str):
                feeds.update(text_feeds(client.names(self.request.sig), {name: value}, self.scope))
            else:
                feeds[name] = tensor_feed(value)
        return self.request._replace(feeds=feeds)


def describe_job(
    client: Client,
    factory: RunnerFactory,
    request: RunRequest,
    data: DataSource,
    folder: str,
    options: ScoreOptions,
) -> ScoringJob:
    """Return the job for scoring `data` with the client's model into `folder`."""
    load = client.options
    job = ScoringJob(
        model=_absolute(client.model.source.path),
        load_options=load._replace(
            checkpoint=load.checkpoint and _absolute(load.checkpoint),
            functions=tuple(map(_absolute, load.functions)),
        ),
        library=client.workspace.library and _absolute(client.workspace.library),
        request=request._replace(feeds={}, files=(), timeout=None),
        feeds={name: _feed_value(name, feed, factory) for name, feed in shared_feeds_of(factory, request).items()},
        scope=_without_callbacks(data.scope)._replace(cwd=_absolute(data.scope.cwd or client.cwd)),
        data=data._replace(scope=ValueScope(stored={}), stdin=None, carry={}),
        options=options,
        folder=_absolute(folder),
        model_digest=model_digest(client.model, load),
    )
    return job._replace(options_digest=_options_digest(job))


def model_digest(model: Model, options: LoadOptions) -> str:
    """Return a digest of the files that make a model. A checkpoint's index has a checksum of every value."""
    files = [model.source.file, *options.functions, *state.assets(model).values()]
    if model.checkpoint is not None:
        files += model.checkpoint.tables
    return _digest_files(files)


def _absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def _without_callbacks(scope: ValueScope) -> ValueScope:
    """Keep a scope's options, and drop what ties it to this process."""
    options = {name: value for name, value in scope._asdict().items() if not callable(value)}
    return ValueScope(**options)._replace(stored={})


def _feed_value(name: str, feed: Feed, factory: RunnerFactory) -> Tensor | str:
    """Return a shared feed as a tensor, for one row or for the whole input, or as the text of its generator."""
    if isinstance(feed, ShapelessFeed) and feed.text is not None:
        return feed.text
    spec = factory.input_spec(name)
    if not spec.shape:
        return feed(spec, name).detached()
    row_spec = TensorSpec(spec.dtype, spec.shape[1:])
    likely, other = (row_spec, spec) if spec.shape[0] is None else (spec, row_spec)
    try:
        return feed(likely, name).detached()
    except InputError:
        return feed(other, name).detached()


def _options_digest(job: ScoringJob) -> str:
    """Return a digest of the options that can change a result. Where the files are, and the threads, cannot."""
    load = job.load_options._replace(checkpoint=None, functions=(), threads=None, allow_write=(), allow_network=False)
    feeds = {
        name: value if isinstance(value, str) else to_proto(value).SerializeToString()
        for name, value in sorted(job.feeds.items())
    }
    named_files = [os.path.join(job.scope.cwd, each) for each in job.scope if isinstance(each, str)]
    # Unset options are left out, so that a release with more options can resume the work of this one.
    settings = [
        {name: value for name, value in group.items() if value}
        for group in (
            load._asdict(),
            job.request._asdict(),
            job.scope._replace(cwd="")._asdict(),
            job.data._replace(path="")._asdict() | {"scope": None},
            job.options._asdict(),
        )
    ]
    return hashlib.sha256(repr((settings, feeds, _digest_files(named_files))).encode()).hexdigest()


def _digest_files(paths: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in filter(os.path.isfile, paths):
        try:
            with open(path, "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        except OSError as error:
            raise file_error(error, path) from None
    return digest.hexdigest()
