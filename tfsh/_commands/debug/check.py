"""check: will this run from C, on this library?"""

from __future__ import annotations

from collections.abc import Sequence

from tfsh._analysis.check.nodes import Fault, Library
from tfsh._analysis.check.state import Entry, Finding
from tfsh._analysis.check.verdict import Check, Document
from tfsh._commands.kit.context import Context
from tfsh._commands.kit.declare import Args, Command, Option, Reply
from tfsh._commands.kit.options import ALL, STEPS, TARGET, TIMEOUT, VALUES
from tfsh._errors import InputError, TensorFlowError, listed
from tfsh._graph.graph import CONTROL, Ref
from tfsh._library import native
from tfsh._model.model import Model
from tfsh._urls import with_urls
from tfsh._views.check import check_view, scan_view

OUTPUTS = "(outputs)"  # the key of what is checked when that is no signature


def _entries(context: Context, args: Args) -> list[Entry]:
    model, names = context.model, context.names(args.sig)
    if model.source.format == "checkpoint":
        raise InputError("a checkpoint holds values but no graph", f"check GRAPH --checkpoint {model.source.path}")
    fetches: list[str] = []
    feeds, targets = [], args.target
    if args.steps:
        from tfsh._commands.kit.words import sort_steps

        fetches, values, _, targets = sort_steps(args.steps, args.target)
        feeds = list(values)
    fed = [ref for ref in (names.tensor(name, "feed") for name in feeds) if not names.is_inner(ref)]
    if fetches or targets:
        roots = [names.tensor(name) for word in fetches for name in names.expand(word)]
        roots += [Ref(names.tensor(name.removeprefix("^")).node, CONTROL) for name in targets]
        roots = [Ref(names.flat.inner[ref.node].call, CONTROL) if names.is_inner(ref) else ref for ref in roots]
        return [Entry(OUTPUTS, roots, {*fed}, label=listed([*fetches, *targets], 4))]
    if model.signatures:
        one = names.signature if args.sig or args.steps or context.options.sig else None
        return [
            Entry(
                each.key, [port.ref for port in each.outputs.values()], {*fed, *(p.ref for p in each.inputs.values())}
            )
            for each in ([one] if one else model.signatures.values())
        ]
    if not model.graph.nodes:
        return [Entry(name, function=name) for name in model.functions]
    roots = [port.ref for port in names.outputs.values()]
    return [Entry(OUTPUTS, roots, {*fed}, label=listed(names.outputs, 4) or "the graph")]


def _library(context: Context) -> Library:
    workspace = context.workspace

    def devices() -> list[str]:
        from tfsh._runtime.session.session import Session

        live = workspace.live_session
        workspace.pools_sized(workspace.options.config_proto())
        session = live or Session(workspace.worker(), Model(), workspace.options, workspace.registry, context.cancel)
        try:
            return [name for name, _, _ in session.call(native.sessions.devices, session.number, cancel=context.cancel)]
        finally:
            if live is None:
                session.close()

    registry = workspace.registry()
    return Library(registry.ops, registry.kernels, registry.producer, devices)


def _denied(use: Document, fix: str) -> Finding:
    message = f"op {use['op']} {use['effect']}, which --deny forbids" if use["effect"] else f"op {use['op']} is denied"
    return Finding(Fault("denied-op", message, fix, "import"), use["nodes"], None)


def _try(context: Context, args: Args, entry: Entry) -> Finding | None:
    """Run one entry, with made-up values for the feeds that were not given."""
    from tfsh._commands.kit.words import run_request
    from tfsh._tasks.request import prepare

    context.cancel.limit(None)
    sig = args.sig if entry.key == OUTPUTS else entry.key
    try:
        request = prepare(context, run_request(context, args)._replace(sig=sig), generate=True)
        request.plan.run(request.feeds, context.start_clock(args.timeout))
    except TensorFlowError as error:
        fix = error.hint if error.hint and not error.hint.startswith("in node") else None
        where = f" ({error.hint})" if error.hint and not fix else ""
        fix = fix or "if made-up feeds are to blame, give real ones: check --run NAME=VALUE"
        return Finding(
            Fault("run-failed", f"{entry.label or entry.key} failed: {error.message}{where}", fix, "run"),
            [],
            [entry.key],
        )
    return None


def _documents(findings: Sequence[Finding], keys: Sequence[str]) -> tuple[list[Document], list[Document]]:
    """Problems, and warnings."""
    problems: list[Document] = []
    warnings: list[Document] = []
    for fault, nodes, breaks in findings:
        broken = [key for key in keys if breaks is None or key in breaks]
        unreached = not broken and breaks is not None and fault.stage != "never"
        message = fault.message + ("; nothing that was checked depends on it" if unreached else "")
        document = {
            "kind": fault.kind,
            "message": with_urls(message),
            "fix": fault.fix,
            "nodes": nodes,
            "signatures": broken,
        }
        (problems if broken or breaks is None else warnings).append(document)
    return problems, warnings


def _check(context: Context, args: Args) -> Reply:
    model, entries = context.model, _entries(context, args)
    check, keys = Check(model, context.options, entries), [entry.key for entry in entries]
    if args.scan is not None:
        if args.run or args.deny or args.allow:
            raise InputError("--scan only looks for the ops that it names", "leave out --run, --deny and --allow")
        found = [_denied(use, "trust the model, or export it without that op") for use in check.uses(args.scan)]
        scanned = {"ok": not found, "problems": _documents(found, keys)[0], "tags": model.tags}
        return Reply(scanned, lambda screen: scan_view(scanned, args.scan, screen), int(bool(found)))
    if args.allow and not args.deny:
        raise InputError("--allow makes exceptions to --deny", "add --deny")
    if args.run and not model.graph.nodes:
        raise InputError("a function library has no graph to run", "leave out --run, or use `call`")
    with context.progress("checking"):
        findings, effects = check.findings(_library(context)), check.effects()
    for use in effects if args.deny else ():
        if use["op"] not in (args.allow or ()):
            findings.append(_denied(use, f"if you trust it, add --allow {use['op']}"))
    ran = []
    for entry in entries if args.run else ():
        if not any(each.breaks is None or entry.key in each.breaks for each in findings):
            ran.append(entry.key)
            findings += filter(None, [_try(context, args, entry)])
    problems, warnings = _documents(findings, keys)
    verdicts = {key: not any(key in each["signatures"] for each in problems) for key in keys}
    data = {
        "ok": not problems,
        "problems": problems,
        "warnings": warnings,
        "effects": effects,
        "signatures": {key: {"ok": ok} for key, ok in verdicts.items()},
        "ran": ran,
    }
    shown = {entry.label or entry.key: verdicts[entry.key] for entry in entries}
    return Reply(data, lambda screen: check_view(data, shown, args.all, screen), int(bool(problems)))


COMMAND = Command(
    "check",
    "Debug",
    "Say whether a model will run from C, and how to mend it",
    _check,
    [STEPS],
    [
        Option("--sig", "signature", "check only this signature; default: all of them", "KEY"),
        TARGET,
        Option("--deny", "switch", "fail if any op touches files or the network"),
        Option("--allow", "list", "op types that --deny lets pass", "OP,..."),
        Option("--scan", "list", "only look for these op types, and fail if there is one", "OP,..."),
        Option("--run", "switch", "also load the model and run what passed; missing feeds are generated"),
        TIMEOUT,
        ALL,
        *VALUES,
    ],
    ["check", "check --deny --allow InitializeTableFromTextFileV2", "check --run", "check --scan WriteFile,ReadFile"],
    """It checks every signature under the present load options; without signatures, the likely outputs; with
    fetches, only those. Without --run, none of the model's ops runs. A fault that nothing checked depends on is a
    warning, unless it stops the whole graph from loading. It exits 1 if there is a problem.""",
)
