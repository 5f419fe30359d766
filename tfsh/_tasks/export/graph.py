"""Apply the graph edits of `export`: repair, fix inputs, extract a subgraph, and reshape and rename, in that order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from tfsh._errors import InputError, listed
from tfsh._graph.graph import VARIABLES
from tfsh._model.model import Model
from tfsh._model.resolve.defaults import default_fetches
from tfsh._model.resolve.endpoints import resolve
from tfsh._model.signatures import ModelPort, read_signatures
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._tasks.export.documents import ExportDocument, ExportedPortDocument
from tfsh._tasks.export.draft import ModelDraft
from tfsh._tasks.export.messages import copy_meta_graph
from tfsh._tasks.export.options import ExportOptions
from tfsh._tasks.request import RunRequest

if TYPE_CHECKING:
    from tfsh._tasks.check.dry_run import DryRunImporter
    from tfsh._tasks.export.compare import VerificationRun
    from tfsh._tasks.export.subgraph import ExtractedSubgraph
    from tfsh._values.tensor import Tensor


class RewrittenGraph:
    """The client's model with every edit that `options` ask for. The result is `meta`, and `report` describes it.

    `file_kind` is "savedmodel", "metagraph" or "graphdef". Temporary workers are closed with `scratch`. Each step
    imports its own modules, so that a simple export starts quickly.
    """

    def __init__(self, client: Client, options: ExportOptions, file_kind: str, scratch: ExitStack) -> None:
        self.client = client
        self.options = options
        self.file_kind = file_kind
        self._scratch = scratch
        self.report = ExportDocument()
        self.names = client.names(options.sig, running=True)
        self.subgraph: ExtractedSubgraph | None = None
        self.fixed: Mapping[str | None, Mapping[str, Tensor]] = {}  # the values of the fixed inputs, by signature
        self.renames: Mapping[str, str] = {}  # from old names to new ones
        self.new_batch_size: int | None = None  # one to test, if --shape has changed the declared batch size
        self._draft: ModelDraft | None = None
        if options.repair:
            self._repair()
        if options.values:
            self._fix_inputs()
        if extracts_subgraph(client.model, options, file_kind):
            self._extract_subgraph()
        if options.shape or options.rename:
            self._reshape_and_rename()
        self._note_signature_changes()
        self.draft.finish()
        self.meta = self.draft.meta
        if self.subgraph is not None:
            from tfsh._tasks.export.simplify import use_plain_forms

            use_plain_forms(self.meta.graph_def.node)
            self._report_subgraph(self.subgraph)

    @property
    def draft(self) -> ModelDraft:
        """The model as edited so far. It is copied on first use, which extracting a subgraph can do without."""
        if self._draft is None:
            self._draft = ModelDraft(copy_meta_graph(self.client.model), self.client.model, self.names.lookup)
        return self._draft

    @cached_property
    def importer(self) -> DryRunImporter:
        """A scratch worker that tries importing graphs, to check them and to infer their shapes."""
        from tfsh._tasks.check.dry_run import dry_run_importer

        return self._scratch.enter_context(dry_run_importer(self.client))

    @cached_property
    def _fetches(self) -> list[str]:
        """The tensors to keep. Without a signature, they are guessed from the original, so no edit can change them."""
        options, names = self.options, self.names
        if options.fetches or options.target or names.model.signatures:
            return list(options.fetches)
        return default_fetches(names, options.feeds) if options.feeds else list(names.outputs)

    def _repair(self) -> None:
        from tfsh._tasks.check.entries import entries_of
        from tfsh._tasks.export.repair import repair

        options = self.options
        request = RunRequest(self._fetches, dict.fromkeys(options.feeds, _unread_feed), targets=options.target)
        entries = entries_of(
            self.names, request, one_signature=extracts_subgraph(self.client.model, options, self.file_kind)
        )
        self.report["changes"] = repair(self.draft, self.client.options, entries, self.importer)

    def _fix_inputs(self) -> None:
        from tfsh._tasks.export.fix_inputs import fix_inputs

        options = self.options
        both = [name for name in options.values if name in options.feeds]
        if both:
            raise InputError(f"{listed(both)} cannot be both fixed and in --feeds")
        endpoints = resolve(self.names, self._fetches, options.feeds, options.target)
        wanted = [ref for ref in endpoints.refs if not endpoints.names.is_inner(ref)]
        self.fixed, self.report["conditionals"] = fix_inputs(self.draft, options.values, options.sig, wanted)
        self.report["fixed"] = list(options.values)

    def _extract_subgraph(self) -> None:
        """Replace the draft by the subgraph between the feeds and the fetches, frozen if that was asked for."""
        from tfsh._tasks.export.subgraph import ExtractedSubgraph

        client = self.client
        names = self.names
        options = self.options
        if self._draft is not None:
            names = self._draft.names(options.sig or client.options.sig)
            options = options._replace(fetches=self._fetches)
            if self.report.get("changes") and client.workspace.live_session is None:  # the original may not load
                repaired = self._draft.model()
                repaired.source = repaired.source._replace(stamp=())
                client = self._scratch.enter_context(client.isolated(model=repaired))
        self.subgraph = ExtractedSubgraph(client, names, options, copy_assets=self.file_kind == "savedmodel")
        self._draft = ModelDraft(self.subgraph.meta(), self.client.model, names.lookup)
        kept = self.subgraph.initializer.path_variables
        variables = [
            name for name, node in self.subgraph.graph.nodes.items() if node.op in VARIABLES and name not in kept
        ]
        if self.file_kind == "savedmodel" and variables:
            raise InputError("a part of a model has no saver to restore its variables", "add --freeze")

    def _reshape_and_rename(self) -> None:
        from tfsh._tasks.export.ports import refuse_bad_parameters, rename

        options = self.options
        sig = self.subgraph.key if self.subgraph else options.sig
        if options.shape:
            from tfsh._tasks.export.shapes import set_shapes

            old = {new: name for name, new in options.rename.items() if new not in options.rename}
            shapes = {old.get(name, name): shape for name, shape in options.shape.items()}
            self.new_batch_size = set_shapes(self.draft, shapes, sig, self.importer)
        if options.rename:
            self.renames = rename(self.draft, options.rename, sig, rename_nodes=self.subgraph is not None)
            if self.file_kind == "savedmodel":
                refuse_bad_parameters(self.draft, self.renames.values())
            self.report["renamed"] = dict(options.rename)

    def _note_signature_changes(self) -> None:
        """Tell the user which callers the edited signatures may break."""
        meta = self.draft.meta
        old = self.client.model.meta.signature_def
        changed = sorted(self.draft.changed_signatures.intersection(old))
        if changed and any(saved.function.concrete_functions for saved in meta.object_graph_def.nodes):
            note("the signatures have changed; the model's other Python functions keep their arguments")
        for key in changed:
            before, after = old[key], meta.signature_def[key]
            method = after.method_name.rpartition("/")[2]
            same_keys = {*before.inputs} == {*after.inputs} and {*before.outputs} == {*after.outputs}
            if method in ("classify", "regress") and not same_keys:
                note(f"a server's {method} requests need the old keys of {key}; predict takes the new ones")

    def _new_name(self, name: str, ports: Mapping[str, ModelPort] | None = None) -> str:
        """Return what --rename has made of a key, if that is among `ports`. A component of a key is renamed with it."""
        key, dot, component = name.rpartition(".")
        if name in self.renames:
            new = self.renames[name]
        elif key in self.renames:
            new = f"{self.renames[key]}{dot}{component}"
        else:
            new = name
        return new if ports is None or new in ports else name

    def _report_subgraph(self, subgraph: ExtractedSubgraph) -> None:
        """Add the subgraph's inputs, outputs and init op to the report."""
        signature = read_signatures(self.meta)[subgraph.key]

        def documents(names: Mapping[str, object], ports: Mapping[str, ModelPort]) -> list[ExportedPortDocument]:
            new_names = [self._new_name(name, ports) for name in names]
            chosen = {name: ports[name] for name in new_names}
            return [{"name": name, "tensor": str(ref), **spec.to_json()} for name, (ref, spec) in chosen.items()]

        self.report["inputs"] = documents(subgraph.inputs, signature.inputs)
        self.report["outputs"] = documents(subgraph.outputs, signature.outputs)
        self.report["frozen"] = subgraph.frozen_count
        self.report["init"] = subgraph.initializer.op

    def verification_runs(self) -> Iterator[VerificationRun]:
        """Yield the runs that together exercise the result: one for each signature, or one for the fetches."""
        from tfsh._tasks.export.compare import VerificationRun

        original_key = self.names.signature and self.names.signature.key
        if self.subgraph is not None:
            sig = None if self.file_kind == "graphdef" else self.subgraph.key
            outputs = _original_names(self.report["outputs"], self.subgraph.outputs, keyed=bool(sig))
            inputs = _original_names(self.report["inputs"], self.subgraph.inputs, keyed=bool(sig))
            yield VerificationRun(
                original_key or listed(self.subgraph.outputs, 4),
                sig,
                original_key,
                outputs,
                inputs,
                self._fixed_feeds(original_key),
            )
            return
        signatures = read_signatures(self.meta)
        for key, old in self.client.model.signatures.items():
            outputs = {self._new_name(name, signatures[key].outputs): name for name in old.outputs}
            inputs = {self._new_name(name, signatures[key].inputs): name for name in old.inputs}
            yield VerificationRun(key, key, key, outputs, inputs, self._fixed_feeds(key))
        if not signatures and self._fetches:
            old_names = {new: name.removesuffix(":0") for name, new in self.renames.items()}
            new_names = {name: new for new, name in old_names.items()}
            outputs = {new_names.get(name, name): name for name in self._fetches}
            yield VerificationRun(listed(self._fetches, 4), None, None, outputs, old_names, self._fixed_feeds(None))

    def _fixed_feeds(self, key: str | None) -> dict[str, Tensor]:
        """Return the values that the original's signature `key` needs for the inputs that became constants."""
        return {**self.fixed.get(None, {}), **self.fixed.get(key, {})}


def extracts_subgraph(model: Model, options: ExportOptions, file_kind: str) -> bool:
    """Return whether the export keeps only a subgraph of the model.

    A GraphDef has no signatures, so choosing or editing one means extracting it. So does choosing a function.
    """
    if options.sig and options.sig not in model.signatures:
        return True
    selects_signature = options.sig or (options.edits_graph and model.signatures)
    return options.freeze or options.selects_subgraph or bool(selects_signature and file_kind == "graphdef")


def _original_names(ports: Sequence[ExportedPortDocument], names: Iterable[str], *, keyed: bool) -> dict[str, str]:
    """Map the result's name for each port, which is its key if `keyed` and else its tensor, to the one in `names`."""
    new = [port["name"] if keyed else port["tensor"].removesuffix(":0") for port in ports]
    return dict(zip(new, names, strict=True))


def _unread_feed(spec: object, name: str) -> Tensor:
    """Stand in for a feed whose value is never read."""
    raise AssertionError("a cut needs only the names of its feeds")
