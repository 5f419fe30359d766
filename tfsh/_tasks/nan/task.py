"""Search one run, or the rows of a data set, for the op, feed or weight behind the first NaN or infinity."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

from tfsh._errors import InputError, StatusError
from tfsh._graph.iterations import Iteration
from tfsh._library.failures import RewritingFailure
from tfsh._notes import note
from tfsh._runtime.client import Client
from tfsh._runtime.instrument.run import InstrumentedRun, instrument, instrument_compiled
from tfsh._runtime.session.plan import RunPlan
from tfsh._tasks.isolation import isolated
from tfsh._tasks.nan import explain
from tfsh._tasks.nan.documents import NanDocument
from tfsh._tasks.nan.origin import NanOrigin, OriginSearch
from tfsh._tasks.request import RunRequest, prepare
from tfsh._values.tensor import Tensor

if TYPE_CHECKING:
    from tfsh._tasks.batches.batch import FeedBatch
    from tfsh._tasks.batches.reader import BatchReader, DataSource

_MODEL_OUTPUTS = RunRequest()


class NanResult(NamedTuple):
    """The result of a search: its document, and the tensors around the origin."""

    document: NanDocument
    tensors: dict[str, Tensor]  # the bad tensor and then its op's inputs, by name


def nan(
    client: Client,
    request: RunRequest = _MODEL_OUTPUTS,
    *,
    nan_only: bool = False,
    data: DataSource | None = None,
    consume: bool = False,
) -> NanResult:
    """Search the run of `request`, or one for each row of `data`. A finding's tensors become the last results."""
    with isolated(client, request, consume=consume, copies_variables=True) as measuring:
        result = _search(measuring, request, nan_only, data)
    if result.tensors:
        client.recent.results = {name: tensor.detached() for name, tensor in result.tensors.items()}
    return result


def _search(client: Client, request: RunRequest, nan_only: bool, data: DataSource | None) -> NanResult:
    searcher = _NanSearcher(client, request.seed, nan_only)
    if data is None:
        prepared = prepare(client, request, generate=True)
        with client.progress("searching"):
            _instrument_early(prepared.plan)
            client.start_clock(request.timeout)
            result = searcher.search(prepared.plan, prepared.feeds)
    else:
        from tfsh._tasks.batches.reader import open_batches

        with open_batches(client, request, data) as rows:
            _instrument_early(rows.plan)
            client.start_clock(request.timeout)
            result = _search_rows(client, searcher, rows)
    note(*searcher.notes)
    return result


def _instrument_early(plan: RunPlan) -> None:
    """Add the instrumented graph to the session. This is slow, so it is done before the time limit starts."""
    if instrument_compiled(plan, "health") is None:
        instrument(plan, "health")


class _NanSearcher:
    """A search that can be applied to many runs, and that collects their notes without repeats."""

    def __init__(self, client: Client, seed: int | None, nan_only: bool) -> None:
        self._client, self._seed, self._nan_only = client, seed, nan_only
        self.notes: dict[str, None] = {}

    def search(self, plan: RunPlan, feeds: Mapping[str, Tensor], *, values: bool = True) -> NanResult:
        """Search one run. Without `values`, a finding has no inputs, and takes no second run."""
        if (compiled := instrument_compiled(plan, "health")) is None:
            run = instrument(plan, "health")
            result = self._search(run, plan, feeds, values)
        else:
            run, result = self._search_compiled(compiled, plan, feeds, values)
        self.notes.update(dict.fromkeys(run.notes()))
        return result

    def _search_compiled(
        self, compiled: InstrumentedRun, plan: RunPlan, feeds: Mapping[str, Tensor], values: bool
    ) -> tuple[InstrumentedRun, NanResult]:
        """Search a run that has a jit_compile function.

        The compiled run decides the result. An uncompiled run, which can see inside the function, is used if it agrees.
        """
        outside: NanResult | None = None
        try:
            outside = self._search(compiled, plan, feeds, values)
            if compiled.graph.analysis.side_effecting:
                reason = "a second run would repeat its side effects"
            else:
                inlined = instrument(plan, "health")
                inside = self._search(inlined, plan, feeds, values)
                if _agree(outside.document, inside.document, inlined):
                    return inlined, inside
                reason = "it gives other values uncompiled"
        except StatusError as error:
            if outside is None:  # XLA may be unable to compile it
                inlined = instrument(plan, "health")
                return inlined, self._search(inlined, plan, feeds, values)
            reason = f"uncompiled it fails: {error.cause if isinstance(error, RewritingFailure) else error.message}"
        self.notes[f"did not look inside the jit_compile function, as {reason}"] = None
        return compiled, outside

    def _search(self, run: InstrumentedRun, plan: RunPlan, feeds: Mapping[str, Tensor], values: bool) -> NanResult:
        outputs = {name: (ref, _iteration(plan, name)) for name, ref in run.fetches.items()}
        with run.using(feeds, self._seed, self._client.cancel):
            tables, nan_only = run.health(), self._nan_only
            search = OriginSearch(run.graph, tables, outputs.values(), nan_only=nan_only)
            origins = search.origins()
            harmless = [each for each in origins if _is_harmless(each)]
            if origins == harmless and any(counts.nan for counts in search.bad.values()) and not nan_only:
                # A mask is harmless, but an op that makes NaN of it is not.
                search, nan_only = OriginSearch(run.graph, tables, outputs.values(), nan_only=True), True
                origins = search.origins()
            culprits = [each for each in origins if not _is_harmless(each)]
            document = self._document(run, search, culprits[1:], harmless)
            document["outputs"] = [name for name, output in outputs.items() if search.is_non_finite(*output)]
            tensors: dict[str, Tensor] = {}
            if culprits:
                details, tensors = explain.evidence(run, culprits[0], nan_only=nan_only) if values else ({}, {})
                later = search.first_nan(culprits[0])
                details["becomes_nan"] = later and explain.tensor_document(run, later)
                document = cast(
                    NanDocument, {**document, "found": True, **explain.origin_document(run, culprits[0]), **details}
                )
        return NanResult(document, tensors)

    def _document(
        self, run: InstrumentedRun, search: OriginSearch, others: list[NanOrigin], harmless: list[NanOrigin]
    ) -> NanDocument:
        """Return the document of a search that found nothing, to which a finding is then added."""
        unseen = explain.not_inspected(run)
        return NanDocument(
            found=False,
            tensor=None,
            op=None,
            iteration=None,
            outputs=[],
            others=[explain.origin_document(run, each) for each in others],
            harmless=[explain.origin_document(run, each) for each in harmless],
            checked=search.checked,
            complete=not unseen,
            not_inspected=unseen,
            nan_only=self._nan_only,
        )


def _iteration(plan: RunPlan, fetch: str) -> Iteration | None:
    """Return the one loop iteration that a fetch selects, or None if it is not known before the run."""
    selector = plan.resolved.selectors.get(fetch, ())
    known = tuple(part for part in selector if part is not None and part >= 0)
    return known if known == selector else None


def _agree(compiled: NanDocument, uncompiled: NanDocument, inlined: InstrumentedRun) -> bool:
    """Return whether both runs found the same, apart from findings inside compiled functions."""
    if compiled["outputs"] != uncompiled["outputs"]:
        return False
    if compiled["found"] or not uncompiled["found"]:
        return compiled["found"] == uncompiled["found"]
    functions = tuple(f"{call}/" for call in inlined.graph.flat.compiled)
    return (uncompiled["tensor"] or "").startswith(functions)


def _is_harmless(origin: NanOrigin) -> bool:
    return origin.deliberate and not origin.reaches


def _severity(document: NanDocument) -> int:
    """Rank a result: 0 if nothing was found, 1 for a finding, and 2 for one that reaches an output."""
    return document["found"] + document.get("reaches_output", False)


def _search_rows(client: Client, searcher: _NanSearcher, rows: BatchReader) -> NanResult:
    """Find the first row that makes an output non-finite, or else the first row with any finding."""
    worst: tuple[FeedBatch, NanDocument] | None = None
    rows_searched = 0
    with client.progress("searching", rows.total, "rows") as advance:
        for batch in rows:
            document = _quick_search(searcher, batch)
            if worst is None or _severity(document) > _severity(worst[1]):
                worst = batch, document
            rows_searched += len(batch)
            advance(len(batch), rows.total)
            if document.get("reaches_output"):
                break
        if worst is None:
            raise InputError("the data has no rows, so nothing was searched")
        batch, document = worst
        if not document["found"]:
            document["rows"], document["row"] = rows_searched, None
            return NanResult(document, {})
        batch = _bisect(searcher, batch, _severity(document))
        document, tensors = searcher.search(batch.plan, batch.feeds)
    first, last = int(batch.row_numbers[0]), int(batch.row_numbers[-1])
    document["rows"] = rows_searched
    document["row"] = first if first == last else None
    document["place"] = batch.location(0)
    if first != last:
        document["batch"] = [first, last]
    return NanResult(document, tensors)


def _quick_search(searcher: _NanSearcher, batch: FeedBatch) -> NanDocument:
    """Search a batch without fetching the values around the origin."""
    return batch.run_or_locate_error(lambda rows: searcher.search(rows.plan, rows.feeds, values=False).document)


def _bisect(searcher: _NanSearcher, batch: FeedBatch, severity: int) -> FeedBatch:
    """Halve the batch for as long as one half still gives a finding of this severity."""
    while len(batch) > 1:
        middle = len(batch) // 2
        for half in (batch.slice(0, middle), batch.slice(middle, len(batch))):
            if _severity(_quick_search(searcher, half)) >= severity:
                batch = half
                break
        else:
            break
    return batch
