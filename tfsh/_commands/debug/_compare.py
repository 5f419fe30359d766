"""The part of `diff` that runs both models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tfsh._analysis.diff.structure import matched
from tfsh._analysis.diff.weights import number
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args
from tfsh._commands.kit.words import run_request
from tfsh._errors import Error, InputError, TensorFlowError, listed
from tfsh._model.names import Names, Role
from tfsh._runtime.session.plan import Wiring, feed_spec, plan
from tfsh._runtime.workspace import Workspace
from tfsh._tasks.diff.divergence import Runner, Tolerance, first_divergence
from tfsh._tasks.request import Prepared, prepare
from tfsh._values.cast import conform
from tfsh._values.generate import generate

Document = dict[str, Any]


def compare_runs(context: Context, args: Args, other: Workspace, *, asked: bool, differs: bool) -> Document:
    """Unless the user `asked` for the runs, a model that cannot run on generated feeds only costs a note."""
    try:
        return _compare(context, args, other, asked, differs)
    except (InputError, TensorFlowError) as error:
        if asked:
            raise
        context.note(f"outputs were not compared: {error.message}")
        return {}


@contextmanager
def _blaming(args: Args, other: Workspace) -> Iterator[None]:
    try:
        yield
    except Error as error:
        where = f"on {args.other_lib}" if args.other_lib and not args.other else f"in {other.model.source.path}"
        error.message = f"{where}: {error.message}"
        raise


def _counterparts(words: Sequence[str], names: Names, other: Names, role: Role) -> dict[str, str]:
    """What the other model calls each of `words`, where it has such a tensor."""
    found = matched(*(list(each.inputs if role == "feed" else each.outputs) for each in (names, other)))
    for word in words:
        if names.keyed(word) and not (other.keyed(word) or (word not in found and word in other.model.graph.nodes)):
            continue  # a key such as 'y' is also the suffix of many a constant
        with suppress(InputError):
            other.reaching([word]).tensor(word, role)
            found[word] = word
    return {word: found[word] for word in words if word in found}


def _other_request(
    context: Context,
    args: Args,
    other: Workspace,
    names: Names,
    ours: Prepared,
    inputs: Mapping[str, str],
    fetches: list[str],
) -> Prepared:
    session, given = other.session(context.cancel), list(inputs.values())
    missing = Wiring(names, fetches, given).missing
    feeds = {name: generate(feed_spec(session, names, name), name, args.seed) for name in missing}
    if missing:
        context.note(f"generated {listed(missing)}, which only the other model takes")
    checked = plan(session, names, fetches, [*given, *missing])
    feeds.update({name: conform(ours.feeds[own], checked.feed_specs[name], name) for own, name in inputs.items()})
    return Prepared(names, checked, feeds)


def _compare(context: Context, args: Args, other: Workspace, asked: bool, differs: bool) -> Document:
    other.worker()  # it loads while the first model does
    ours = prepare(context, run_request(context, args), generate=True)
    if ours.plan.targets and not ours.plan.fetches:
        raise InputError("diff compares tensors, and ^OP gives none", "name the tensors to compare")
    if not asked and ours.plan.queue_uses:
        raise InputError("the model takes its input from a queue")
    key = ours.names.signature and ours.names.signature.key
    with _blaming(args, other):
        names = other.loaded.names(key if key in other.model.signatures else None, running=True)
        inputs = _counterparts(list(ours.feeds), ours.names, names, "feed")
        outputs = _counterparts(list(ours.plan.fetches), ours.names, names, "fetch")
        if not outputs:
            raise InputError(f"there is no output named {listed(ours.plan.fetches)}", "name tensors that both have")
        if lacking := [name for name in ours.plan.fetches if name not in outputs]:
            context.note(f"not compared, as the other model lacks it: {listed(lacking)}")
        theirs = _other_request(context, args, other, names, ours, inputs, list(outputs.values()))
    cancel, tolerance = context.start_clock(args.timeout), Tolerance(args.rtol, args.atol)
    with ExitStack() as stack:
        a, b = (Runner(each.plan, each.feeds, args.seed, cancel, stack) for each in (ours, theirs))
        first = a.outputs()
        with _blaming(args, other):
            second = b.outputs()
        results = {
            name: tolerance.between(first[name], second[each])
            for name, each in outputs.items()
            if name in first and each in second and first[name].dtype.kind != "opaque"
        }
        apart = next((name for name, result in results.items() if not result["same"]), None)
        divergence = first_divergence(a, b, inputs, outputs, tolerance) if apart or differs else None
        if divergence is None and apart is not None:
            tensor = b.trial.identify(b.trial.fetches[outputs[apart]])["tensor"]
            divergence = {**a.trial.identify(a.trial.fetches[apart]), "other_tensor": tensor, **results[apart]}
        for note in a.notes:
            context.note(note)
    needed = max((float(result.get("tolerance", "inf")) for result in results.values()), default=0.0)
    return {"outputs": results, "tolerance": number(needed), "first_divergence": divergence}
