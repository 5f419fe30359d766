"""The `score` command: run the model on every row of a data set."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tfsh._commands.kit import kinds
from tfsh._commands.kit.context import CommandContext
from tfsh._commands.kit.declare import Command, argument, option, switch
from tfsh._commands.kit.options import (
    ForceOption,
    NumberDisplayOptions,
    RunArguments,
    text_encoding,
)
from tfsh._commands.kit.reply import CommandReply, text_reply
from tfsh._commands.kit.results import DEFAULT_TOP, significant_digits
from tfsh._commands.kit.words import run_request
from tfsh._commands.run._streams import StreamOptions, streamed_data_set
from tfsh._errors import InputError, counted
from tfsh._notes import note
from tfsh._views.score import RowsView, summary_text

if TYPE_CHECKING:
    from tfsh._formats.stream.result_batch import ResultWriter
    from tfsh._tasks.batches.reader import DataSource
    from tfsh._tasks.request import RunRequest
    from tfsh._tasks.score.task import ScoreOptions


class ScoreArgs(RunArguments, StreamOptions, ForceOption, NumberDisplayOptions):
    """The arguments of `score`."""

    data = argument(kinds.PATH, "a file, a folder, a quoted glob of files, or - for standard input")
    keep = option(kinds.LIST, "the columns to copy to the output unchanged", "A,B")
    label = option(kinds.TEXT, "the column with the true labels; reports the accuracy or the mean error", "COLUMN")
    decode = switch("turn integer results into text, with the tokenizer")
    skip_bad = switch("skip and count the rows that cannot be read or run")
    output = option(
        kinds.PATH,
        "save the rows to .csv, .tsv, .jsonl, .parquet, .npy or .npz; a FOLDER/ gets a Parquet file for each shard",
        short="-o",
    )
    resume = switch("with -o FOLDER/, keep the finished parts and score only the other shards")
    dask = option(kinds.TEXT, "with -o FOLDER/, score the shards on this Dask scheduler's workers", "ADDRESS")


def _printer(context: CommandContext, args: ScoreArgs) -> ResultWriter:
    """Return the function that prints each batch of results, in the format that suits standard output."""
    from tfsh._formats.stream.text_writers import CsvResultWriter, json_lines

    console = context.console
    if context.holds_replies:
        raise InputError("a job cannot keep all the rows", "write them to a file: -o scores.csv")
    if context.json:
        return lambda results: console.write(json_lines(results))
    if not console.screen().terminal:
        return CsvResultWriter(console.write)
    view = RowsView(significant_digits(context, args), args.all)
    return lambda results: console.show(lambda screen: view.lines(results, screen), context.cancel.check)


def _score_to_folder(
    context: CommandContext, args: ScoreArgs, request: RunRequest, data: DataSource, options: ScoreOptions
) -> CommandReply:
    from tfsh._tasks.score.sharded.task import score_to_folder

    assert args.output is not None
    totals = score_to_folder(
        context, request, data, args.output, options, force=args.force, resume=args.resume, dask=args.dask
    )
    saved = f"saved {counted(totals['shards'], 'shard')} in {args.output}"
    if totals["resumed"]:
        saved += f"; --resume kept {totals['resumed']:,} of them"
    return text_reply({**totals, "saved": [args.output]}, summary_text(totals), [(saved, "quiet")])


def _score(context: CommandContext, args: ScoreArgs) -> CommandReply | None:
    from tfsh._tasks.score.task import ScoreOptions, score_into, score_to_file
    from tfsh._values.top_classes import read_labels

    context.accept_converted()
    labels = read_labels(args.labels, text_encoding(args)) if args.labels else None
    request = run_request(context, args, args.run_words)
    data = streamed_data_set(context, args, args.data)
    # With --label, the class names serve to read the label column, so they do not turn on --top.
    top = args.top or (DEFAULT_TOP if args.softmax or (labels and not args.label) else None)
    options = ScoreOptions(args.keep or (), args.label, args.skip_bad, top, args.softmax, args.decode, labels)
    if args.output and (args.output.endswith("/") or os.path.isdir(args.output)):
        return _score_to_folder(context, args, request, data, options)
    if args.resume or args.dask:
        flag = "--resume" if args.resume else "--dask"
        raise InputError(f"{flag} works on a folder of results, with a file for each shard", "add -o FOLDER/")
    if args.output:
        document = score_to_file(context, request, data, args.output, options, force=args.force)
        return text_reply(
            {**document, "saved": [args.output]}, summary_text(document), [(f"saved {args.output}", "quiet")]
        )
    document = score_into(context, request, data, _printer(context, args), options)
    if args.label and context.json:
        return CommandReply(document)
    if args.label or document["skipped"]:
        note(summary_text(document))
    return None


COMMAND = Command(
    "score",
    "Run the model on every row of a data set",
    ScoreArgs,
    _score,
    details="""DATA is CSV, TSV, JSON Lines, Parquet, TFRecord, .npy or .npz, with or without gzip, or a folder with a
    file for each row. Each column feeds the input with the same name, and a NAME=VALUE feed is used for every row. For
    a model that parses tf.Examples, each row is encoded as one. Without -o the rows are printed: as a table on a
    terminal, as CSV in a pipe, and as JSON Lines with --json, where --label adds a last line with the accuracy.
    With --frame, a WAV file has a row for each frame. With --carry, the rows are run one at a time, and the first gets
    INPUT=VALUE or zeros.""",
    examples=["score photos/ --scale 0,1 --top 1 --labels labels.txt"],
)
