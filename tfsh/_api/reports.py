"""The methods of `Session` that return a report, which is what the command of the same name prints with --json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tfsh._api import arguments
from tfsh._api.arguments import (
    Document,
    Feeds,
    Names,
    Path,
    ReadingOptions,
    as_json,
    as_names,
    make_request,
)
from tfsh._api.calls import CallRunner
from tfsh._errors import InputError
from tfsh._feeds.user_values import python_feeds
from tfsh._runtime.client import Client

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ReportMethods:
    """The base class of `Session`, with the methods that inspect, compare, measure and export a model."""

    def __init__(self, runner: CallRunner) -> None:
        self._runner = runner

    def info(self, *, sig: str | None = None) -> Document:
        """Describe the model, as `tfsh info --json` does but without its suggested `run` command."""
        from tfsh._tasks.look.info import describe

        return self._runner.run(lambda client: as_json(describe(client, sig)))

    def ls(
        self,
        glob: str | None = None,
        *,
        op: Names = None,
        in_: str | None = None,
        shapes: bool = False,
        sig: str | None = None,
    ) -> Document:
        """List the nodes whose names match `glob`, including those inside functions."""
        from tfsh._tasks.look.ls import ls

        ops = ",".join(as_names(op))
        return self._runner.run(lambda client: as_json(ls(client, glob, op=ops, in_=in_, shapes=shapes, sig=sig)))

    def vars(self, glob: str | None = None, *, values: bool = False) -> Document:
        """List the variables of the graph and of its checkpoint."""
        from tfsh._tasks.look.variables import variables

        return self._runner.run(lambda client: as_json(variables(client, glob, values=values)))

    def summary(
        self,
        feeds: Feeds = None,
        *,
        fetches: Names = None,
        depth: int | None = None,
        seed: int | None = None,
        sig: str | None = None,
        timeout: float | None = None,
    ) -> Document:
        """List the layers in data-flow order, with their shapes, parameters and multiply-adds."""
        from tfsh._tasks.look.summary import summary

        def work(client: Client) -> Document:
            request = make_request(client, fetches, feeds, None, sig, timeout, seed)
            return as_json(summary(client, request, depth=depth).document)

        return self._runner.run(work)

    def check(
        self,
        fetches: Names = None,
        feeds: Feeds = None,
        *,
        targets: Names = None,
        deny: bool = False,
        allow: Names = None,
        run: bool = False,
        consume: bool = False,
        seed: int | None = None,
        sig: str | None = None,
        timeout: float | None = None,
    ) -> Document:
        """Check whether the model will run from C. The result's `ok` is the verdict."""
        from tfsh._tasks.check.task import check

        def work(client: Client) -> Document:
            request = make_request(client, fetches, feeds, targets, sig, timeout, seed)
            return as_json(check(client, request, deny=deny, allow=as_names(allow), run=run, consume=consume).document)

        return self._runner.run(work)

    def nan(
        self,
        fetches: Names = None,
        feeds: Feeds = None,
        *,
        targets: Names = None,
        nan_only: bool = False,
        data: Path | None = None,
        consume: bool = False,
        seed: int | None = None,
        sig: str | None = None,
        timeout: float | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Document:
        """Find where the first NaN or infinity comes from.

        The result's `found` is the verdict, and `complete` says whether every tensor could be inspected.
        """
        from tfsh._tasks.nan.task import nan

        def work(client: Client) -> Document:
            request = make_request(client, fetches, feeds, targets, sig, timeout, seed)
            rows = arguments.optional_dataset(data, reading)
            return as_json(nan(client, request, nan_only=nan_only, data=rows, consume=consume).document)

        return self._runner.run(work)

    def diff(
        self,
        other: Path | None = None,
        feeds: Feeds = None,
        *,
        fetches: Names = None,
        other_lib: Path | None = None,
        other_checkpoint: Path | None = None,
        other_config: str | None = None,
        other_optimize: Names = None,
        only: Names = None,
        rtol: float | None = None,
        atol: float | None = None,
        pair: Mapping[str, str] | None = None,
        data: Path | None = None,
        min_agreement: float | None = None,
        classes: Names = None,
        layers: bool = False,
        consume: bool = False,
        seed: int | None = None,
        sig: str | None = None,
        timeout: float | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Document:
        """Compare this model with the one at the path `other`. The result's `same` is the verdict."""
        from tfsh._tasks.diff.task import diff

        def work(client: Client) -> Document:
            found = diff(
                client,
                arguments.optional_path(other),
                make_request(client, fetches, feeds, None, sig, timeout, seed),
                other_lib=arguments.library(other_lib),
                other_checkpoint=arguments.optional_path(other_checkpoint),
                other_config=other_config,
                other_optimize=",".join(as_names(other_optimize)) or None,
                only=only.split(",") if isinstance(only, str) else only,
                rtol=rtol,
                atol=atol,
                pair=pair or {},
                data=arguments.optional_dataset(data, reading),
                min_agreement=min_agreement,
                classes=classes.split(",") if isinstance(classes, str) else classes,
                layers=layers,
                consume=consume,
            )
            return as_json(found)

        return self._runner.run(work)

    def bench(
        self,
        fetches: Names = None,
        feeds: Feeds = None,
        *,
        targets: Names = None,
        runs: int | None = None,
        seconds: float | None = None,
        warmup: int = 5,
        concurrency: int = 1,
        threads: int | None = None,
        fresh: bool = False,
        batch: int | Sequence[int] = (),
        max_p99: float | None = None,
        other: Path | None = None,
        pair: Mapping[str, str] | None = None,
        tune: bool = False,
        rtol: float | None = None,
        atol: float | None = None,
        consume: bool = False,
        seed: int | None = None,
        sig: str | None = None,
        timeout: float | None = None,
    ) -> Document:
        """Time many runs. With `max_p99`, in milliseconds, the result's `ok` says whether p99 was within it."""
        from tfsh._tasks.bench.task import bench

        def work(client: Client) -> Document:
            measured = bench(
                client,
                make_request(client, fetches, feeds, targets, sig, timeout, seed),
                runs=runs,
                seconds=seconds,
                warmup=warmup,
                concurrency=concurrency,
                threads=threads,
                fresh=fresh,
                batch=[batch] if isinstance(batch, int) else batch,
                max_p99=max_p99,
                other=arguments.optional_path(other),
                pair=pair,
                tune=tune,
                rtol=rtol,
                atol=atol,
                consume=consume,
            )
            return as_json(measured)

        return self._runner.run(work)

    def profile(
        self,
        fetches: Names = None,
        feeds: Feeds = None,
        *,
        targets: Names = None,
        runs: int | None = None,
        seconds: float | None = None,
        warmup: int = 3,
        depth: int | None = None,
        consume: bool = False,
        seed: int | None = None,
        sig: str | None = None,
        timeout: float | None = None,
    ) -> Document:
        """Trace some runs, and rank the nodes, op types and name scopes by time, slowest first."""
        from tfsh._tasks.measure.profile import profile

        def work(client: Client) -> Document:
            request = make_request(client, fetches, feeds, targets, sig, timeout, seed)
            measured = profile(client, request, runs=runs, seconds=seconds, warmup=warmup, depth=depth, consume=consume)
            return as_json(measured)

        return self._runner.run(work)

    def export(
        self,
        path: Path,
        values: Feeds = None,
        *,
        feeds: Names = None,
        fetches: Names = None,
        targets: Names = None,
        freeze: bool = False,
        repair: bool = False,
        rename: Mapping[str, str] | None = None,
        drop: Names = None,
        shape: Mapping[str, Sequence[int | None]] | None = None,
        warmup: Path | None = None,
        clear_devices: bool = False,
        library: bool = False,
        function: Names = None,
        depth: int | None = None,
        format: str | None = None,
        force: bool = False,
        sig: str | None = None,
        timeout: float | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Document:
        """Write the model to `path`, in the format that its name implies.

        `values` turns inputs into constants. `feeds` and `fetches` name the inputs and outputs of a subgraph to cut
        out.
        """
        from tfsh._tasks.export.options import ExportOptions
        from tfsh._tasks.export.task import export

        if isinstance(feeds, Mapping):
            raise InputError("the feeds of export are the names at which to cut", "to fix inputs, write values={...}")

        def work(client: Client) -> Document:
            rows = arguments.optional_dataset(warmup, reading)
            if rows is not None:  # the tokenizer is beside this model, and not beside the one that is written
                rows = rows._replace(scope=rows.scope._replace(model=lambda: client.model))
            options = ExportOptions(
                values=python_feeds(client.names(sig), values) if values else {},
                feeds=as_names(feeds),
                fetches=as_names(fetches),
                target=as_names(targets),
                freeze=freeze,
                repair=repair,
                rename=rename or {},
                drop=as_names(drop),
                shape={name: tuple(sizes) for name, sizes in (shape or {}).items()},
                warmup=rows,
                clear_devices=clear_devices,
                library=library,
                function=as_names(function),
                depth=depth,
                format=format,
                sig=sig,
                force=force,
                timeout=timeout,
            )
            return as_json(export(client, arguments.absolute_path(path), options).document)

        return self._runner.run(work)
