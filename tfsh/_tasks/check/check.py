"""Gather what is wrong with a model: by reading it, by having the library import it, and on request by running it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from tfsh._analysis.check.findings import WARMUP_FILE, Entry, Fault, Finding, Site, copy_name
from tfsh._analysis.check.touches import Touches, Use
from tfsh._analysis.check.verdict import Check
from tfsh._errors import InputError, TensorFlowError
from tfsh._graph.catalog import Catalog
from tfsh._graph.graph import Ref, parse_ref
from tfsh._library.failures import Unexplained
from tfsh._model.model import Model
from tfsh._model.names import Names
from tfsh._model.wiring import declared_feed
from tfsh._runtime.client import Client
from tfsh._tasks.check.entries import OUTPUTS, entries_of
from tfsh._tasks.check.trial import Trial, trial_of
from tfsh._tasks.request import RunRequest, prepare
from tfsh._text import quoted
from tfsh._urls import with_urls

if TYPE_CHECKING:
    from tfsh._values.tensor import Array

# Without one of these a model has neither dropout nor batch normalisation.
_TRAINING_OPS = ("RandomUniform", "StatelessRandomUniform", "FusedBatchNorm", "Mean")
_AFTER_PLACEMENT = ("wrong-checkpoint", "missing-asset")  # these stop a load only once the graph is accepted


class Problem(TypedDict):
    kind: str
    message: str
    fix: str
    nodes: list[str]
    signatures: list[str]


class Verdict(TypedDict):
    ok: bool


class CheckDocument(TypedDict):
    ok: bool
    problems: list[Problem]
    warnings: list[Problem]
    effects: list[Use]
    signatures: dict[str, Verdict]
    ran: list[str]


class ScanDocument(TypedDict):
    ok: bool
    problems: list[Problem]
    tags: list[str]


class Checked(NamedTuple):
    document: CheckDocument
    verdicts: dict[str, bool]  # by a label for people
    findings: Sequence[Finding]


def check(
    client: Client,
    request: RunRequest = RunRequest(),  # noqa: B008
    *,
    deny: bool = False,
    allow: Sequence[str] = (),
    run: bool = False,
    trial: Trial | None = None,
) -> Checked:
    """Without fetches it checks every signature, or the one that the request or the load options name.

    A caller that has a `trial` open already saves the start of another scratch worker.
    """
    if allow and not deny:
        raise InputError("--allow makes exceptions to --deny", "add --deny")
    subject = _subject(client, request)
    model, entries = subject.model, subject.entries
    if run and not model.graph.nodes:
        raise InputError("a function library has no graph to run", "leave out --run, or use `call`")
    effects = Touches(subject).effects()
    denied = [use for use in effects if deny and use["op"] not in allow]
    client.start_clock(None if run else request.timeout)
    with client.progress("checking"), nullcontext(trial) if trial else trial_of(client) as asked:
        findings = examine(subject, asked, imports=not denied)
        findings += _training(client, request, subject, asked)
    findings += [_denied(use, f"if you trust it, add --allow {quoted(use['op'])}") for use in denied]
    findings += () if run else subject.unjudged()
    _note_limits(client, deny=deny)
    ran = []
    for entry in entries if run else ():
        if not any(each.breaks is None or entry.key in each.breaks for each in findings):
            ran.append(entry.key)
            findings += _run(client, request, entry)
    if not (request.fetches or request.targets) and _has_warmup(model):
        from tfsh._tasks.check.replay import check_warmup

        findings += check_warmup(client, replayed=ran, timeout=request.timeout)
    keys = [entry.key for entry in entries]
    problems, warnings = _sort_findings(model, findings, keys)
    passed = {key: not any(key in each["signatures"] for each in problems) for key in keys}
    document: CheckDocument = {
        "ok": not problems,
        "problems": problems,
        "warnings": warnings,
        "effects": effects,
        "signatures": {key: {"ok": ok} for key, ok in passed.items()},
        "ran": ran,
    }
    return Checked(document, {entry.label or entry.key: passed[entry.key] for entry in entries}, findings)


def scan(client: Client, ops: Sequence[str], request: RunRequest = RunRequest()) -> ScanDocument:  # noqa: B008
    """Only look for some op types. It needs no library."""
    subject = _subject(client, request)
    found = [_denied(use, "trust the model, or export it without that op") for use in Touches(subject).uses(ops)]
    problems, _ = _sort_findings(subject.model, found, [entry.key for entry in subject.entries])
    return {"ok": not found, "problems": problems, "tags": subject.model.tags}


def examine(subject: Check, trial: Trial, *, imports: bool = True) -> list[Finding]:
    """The library stops at its first complaint, so it is asked only when reading has found none that stops a load."""
    imports = imports and bool(subject.model.graph.nodes)
    if imports:
        trial.start()
    findings = subject.findings(trial.library)
    stopped = any(each.breaks is None and each.fault.kind not in _AFTER_PLACEMENT for each in findings)
    if imports and not stopped:
        findings += trial.findings(subject)
    return findings


def _sort_findings(
    model: Model, findings: Sequence[Finding], keys: Sequence[str]
) -> tuple[list[Problem], list[Problem]]:
    """The problems, which break one of `keys`, and the warnings."""
    problems: list[Problem] = []
    warnings: list[Problem] = []
    for fault, sites, breaks in findings:
        broken = [key for key in keys if breaks is None or key in breaks]
        unreached = not broken and breaks is not None and fault.stage != "never"
        message = fault.message + ("; nothing that was checked depends on it" if unreached else "")
        fix = f"export {copy_name(model)} --repair; or {fault.fix}" if fault.cure else fault.fix
        nodes = [str(site) for site in sites]
        document = Problem(kind=fault.kind, message=with_urls(message), fix=fix, nodes=nodes, signatures=broken)
        (problems if broken or breaks is None else warnings).append(document)
    return problems, warnings


def _subject(client: Client, request: RunRequest) -> Check:
    names = client.names(request.sig)
    chosen = bool(request.sig or request.feeds or request.files or client.options.sig)
    entries = entries_of(names, request, one_signature=chosen)
    purposes = entries_of(names, RunRequest()) if chosen or request.fetches or request.targets else []
    return Check(client.model, client.options, entries, purposes)


def _note_limits(client: Client, *, deny: bool) -> None:
    session = client.workspace.live_session
    if session is not None and session.used:
        client.note("this judges a fresh load, without what has been run or assigned since")
    if client.options.connect:
        client.note("the devices are the server's, but ops and kernels are judged by the local library")
    if deny and client.workspace.plugins:
        client.note("--deny knows ops by name, and cannot tell what those of a plugin do")


def _has_warmup(model: Model) -> bool:
    return model.source.format == "savedmodel" and os.path.exists(os.path.join(model.folder, WARMUP_FILE))


def _denied(use: Use, fix: str) -> Finding:
    message = f"op {use['op']} {use['effect']}, which --deny forbids" if use["effect"] else f"op {use['op']} is denied"
    return Finding(Fault("denied-op", message, fix, "import"), [Site("", name) for name in use["nodes"]], None)


def _training(client: Client, request: RunRequest, subject: Check, trial: Trial) -> Iterator[Finding]:
    model = subject.model
    if not any(op.startswith(_TRAINING_OPS) for op in subject.ops):
        return
    from tfsh._analysis.check.training import training_findings

    catalog = Catalog(trial.library.ops.get, model.functions)
    for entry in subject.entries:
        names = client.names(request.sig if entry.key == OUTPUTS or entry.function else entry.key)
        yield from training_findings(model, catalog, entry, _fed_switches(names, request), names.label)


def _fed_switches(names: Names, request: RunRequest) -> dict[Ref, Array]:
    """The values of the feeds that may be scalars."""
    values = {}
    for name, read in request.feeds.items():
        if not (names.keyed(name, "feed") or parse_ref(name).node in names.model.graph.nodes):
            continue
        spec = declared_feed(names, name)
        if spec.dtype and spec.dtype.kind != "string" and not spec.shape and not (tensor := read(spec, name)).shape:
            values[names.tensor(name, "feed")] = tensor.array
    return values


def _run(client: Client, request: RunRequest, entry: Entry) -> list[Finding]:
    """Run one entry, with made-up values for the feeds that were not given."""
    client.cancel.limit(None)
    try:
        prepared = prepare(
            client, request._replace(sig=request.sig if entry.key == OUTPUTS else entry.key), generate=True
        )
        prepared.plan.run(prepared.feeds, client.start_clock(request.timeout))
    except TensorFlowError as error:
        fix = None if isinstance(error, Unexplained) else error.hint
        where = f" ({error.hint})" if error.hint and not fix else ""
        fix = fix or "if made-up feeds are to blame, give real ones: check --run NAME=VALUE"
        message = f"{entry.label or entry.key} failed: {error.message}{where}"
        return [Finding(Fault("run-failed", message, fix, "run"), [], [entry.key])]
    return []
