"""diff: compare two models, or one model on two builds of the library."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tfsh._analysis.diff.structure import Structure, Subject
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Argument, Command, Option, Reply
from tfsh._commands.kit.options import ALL, SIG, TIMEOUT, VALUES
from tfsh._errors import InputError, LibraryError, unknown
from tfsh._runtime.workspace import Workspace
from tfsh._urls import is_url
from tfsh._views.diff import diff_view

if TYPE_CHECKING:
    from tfsh._graph import protos
    from tfsh._values.tensor import Tensor

Document = dict[str, Any]
_PARTS = ("structure", "weights", "outputs")


def _settle_other(context: Context, args: Args) -> None:
    """Where OTHER may be left out, a first word that names no file belongs to the run."""
    if not (args.other_lib or args.other_checkpoint):
        if args.other is None:
            raise InputError("diff needs something to compare with", "name another model, or give --other-lib PATH")
    elif args.other and not (is_url(args.other) or os.path.exists(args.other) or os.path.exists(f"{args.other}.index")):
        args.other, args.steps = None, [args.other.removeprefix(os.path.join(context.cwd, "")), *args.steps]


@contextmanager
def _other(context: Context, args: Args) -> Iterator[Workspace]:
    """A second workspace, with the load options of the first."""
    own = context.workspace
    if args.other_lib:
        from tfsh._library.worker import require_library

        require_library(args.other_lib)
    if args.other is None and not context.model.source.path:
        raise InputError("only a model that was loaded from a file can be loaded again", "name another model")
    checkpoint = args.other_checkpoint or (None if args.other else own.options.checkpoint)
    options = own.options._replace(checkpoint=checkpoint, sig=None, connect=None)
    with context.apart(args.other_lib) as other:
        other.load(args.other or context.model.source.path, options)
        yield other.workspace


def _subject(workspace: Workspace) -> Subject:
    model = workspace.model.whole

    def lookup(op: str) -> protos.OpDef | None:
        with suppress(LibraryError):  # looking works without the library
            return model.op_defs.get(op) or workspace.registry().ops.get(op)
        return None

    return Subject(model, lookup)


def _weights(context: Context, other: Workspace, structure: Structure) -> Document:
    from tfsh._analysis.diff.weights import compare_assets, compare_weights
    from tfsh._runtime.saved import current_values, saved_values

    own = context.workspace

    def read(workspace: Workspace, names: Sequence[str]) -> Mapping[str, Tensor]:
        checkpoint = workspace.model.checkpoint
        if checkpoint is not None and workspace.model.source.format == "checkpoint":
            return dict(zip(names, saved_values(workspace, [checkpoint.names[name] for name in names]), strict=True))
        if own.live_session is not None:  # loading may set variables that no checkpoint holds
            workspace.session(context.cancel)
        return current_values(workspace, names, context.cancel)

    changes, compared = compare_weights(
        own.model, other.model, structure, lambda names: read(own, names), lambda names: read(other, names)
    )
    return {"weights": changes, "variables": compared, "assets": compare_assets(own.model, other.model)}


def _share_variables(context: Context, other: Workspace) -> None:
    """For one model on two builds: what --init drew, or a command has assigned, must be the same in both."""
    from tfsh._runtime.session.variables import session_variables

    own = context.workspace
    if own.options.init or own.options.connect or (own.live_session is not None and own.live_session.used):
        variables = session_variables(context.session())
        session_variables(other.session(context.cancel)).write(variables.read(variables.initialised()))


def _diff(context: Context, args: Args) -> Reply:
    _settle_other(context, args)
    for part in args.only or ():
        if part not in _PARTS:
            raise unknown("part", part, _PARTS, f"--only takes {', '.join(_PARTS)}")
    parts, model = args.only or _PARTS, context.model
    if args.steps and "outputs" not in parts:
        raise InputError("feeds are only for comparing outputs", "add outputs to --only")
    signature = args.sig or context.options.sig
    model.signature(signature)
    found: Document = {"signatures": [], "nodes": [], "renamed": 0, "weights": [], "variables": 0, "assets": []}
    found.update(outputs={}, tolerance=None, first_divergence=None)
    with _other(context, args) as other, context.progress("comparing"):
        if not (args.other or args.other_checkpoint):
            _share_variables(context, other)
        compared = [part for part in parts if part != "outputs"]
        if "checkpoint" in (model.source.format, other.model.source.format):
            compared = [part for part in compared if part == "weights"]
        if compared:
            structure = Structure(_subject(context.workspace), _subject(other), signature)
            if "structure" in compared:
                found.update(signatures=structure.signatures, nodes=structure.nodes, renamed=len(structure.renamed))
            if "weights" in compared:
                found.update(_weights(context, other, structure))
        differs = any(found[key] for key in ("signatures", "nodes", "weights", "assets"))
        asked = bool(args.steps or args.other_lib or args.only)
        if "outputs" in parts and (asked or (differs and model.graph.nodes and other.model.graph.nodes)):
            from tfsh._commands.debug._compare import compare_runs

            found.update(compare_runs(context, args, other, asked=asked, differs=differs))
            compared += ["outputs"] if found["outputs"] else []
    same = not differs and all(each["same"] for each in found["outputs"].values())
    paths = {"a": model.source.path, "b": other.model.source.path, "other_lib": args.other_lib}
    document = {"same": same, **paths, "compared": compared, **found}
    return Reply(document, lambda screen: diff_view(document, args.all, screen), int(not same))


COMMAND = Command(
    "diff",
    "Debug",
    "Compare with another model, checkpoint or build of the library",
    _diff,
    [
        Argument("OTHER", "path", "the model to compare with; optional with --other-lib or --other-checkpoint", "?"),
        Argument("NAME=VALUE", "step", "a feed, @FILE of feeds, or a tensor to compare as an output", "*", key="steps"),
    ],
    [
        Option("--other-lib", "path", "run the other model on this libtensorflow"),
        Option("--other-checkpoint", "path", "restore the other model's variables from this checkpoint"),
        Option("--only", "list", "compare only some of structure, weights and outputs", "PART,PART"),
        Option("--rtol", "number", "relative tolerance for computed tensors", "X", default=1e-5),
        Option("--atol", "number", "absolute tolerance for computed tensors", "X", default=1e-6),
        SIG,
        TIMEOUT,
        *VALUES,
        ALL,
    ],
    ["diff cnn-v2", "diff cnn-v2 image=@circle.png --scale 0,1", "diff cnn-v2 --only outputs --atol 0.1"],
    """It compares signatures, ops, attributes, weights and assets, and exits 1 if anything differs. If something does,
    or with feeds or --other-lib, it also runs both, generating the feeds that are missing, and reports each output's
    error and the first tensor that diverges. The runs leave variables as they were. The other model gets the same load
    options, apart from --checkpoint and --connect.""",
)
