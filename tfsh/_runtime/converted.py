"""Run TFLite and ONNX models. Their runtimes live in a worker of their own, which is confined as the library's is."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfsh._cancel import CancelToken
from tfsh._errors import Error, InputError, Interrupted, StatusError, TimedOut, listed
from tfsh._extras import require_extra
from tfsh._graph.dtypes import TensorSpec
from tfsh._library import native
from tfsh._library.process import RUNTIMES
from tfsh._library.worker_client import Request, WorkerClient, numpy_storage
from tfsh._model.converted.graph import ConvertedGraph, ConvertedTensor, TensorKey
from tfsh._model.converted.model import ConvertedModel
from tfsh._model.converted.onnx import extra_outputs
from tfsh._model.resolve.run import ResolvedRun, declared_feed
from tfsh._notes import note
from tfsh._runtime.session.timing import RunTimings, TimingSchedule, wait_for_loops
from tfsh._runtime.workspace import Workspace, WorkspaceExtension
from tfsh._values.quantized import dequantize, quantize, real_range
from tfsh._values.tensor import Tensor

_RUNTIME_MARKUP = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|(?:/?[\w.-]+/)+[\w-]+\.(?:cc|h):\d+ (?:[\w:<>&*, ]+::\w+\(.*?\)(?: const)? )?"  # a source line, and its function
    r"|\s*See instructions: \S+"
)
_MAX_MESSAGE_LENGTH = 500


class RuntimeHost(WorkspaceExtension):
    """The owner of the worker that runs the workspace's converted model, and of the sessions that commands share."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._worker: WorkerClient | None = None
        self._sessions: dict[str | None, ConvertedSession] = {}  # by signature
        self._lock = threading.RLock()

    def worker(self, model: ConvertedModel) -> WorkerClient:
        """Return the worker, and start it if there is none. It imports its runtime while the caller goes on."""
        with self._lock:
            if self._worker is None or not self._worker.alive:
                file_format = model.converted.format
                require_extra("litert" if file_format == "tflite" else "onnx", f"running a .{file_format} model")
                self._sessions = {}
                self._worker = self.workspace.spawn_for(RUNTIMES[file_format], writable=(), settings={})
            return self._worker

    def shared_session(
        self, model: ConvertedModel, graph: ConvertedGraph, threads: int | None, cancel: CancelToken
    ) -> ConvertedSession:
        """Return the session that keeps a signature's state from one command to the next."""
        with cancel.holding(self._lock):
            worker = self.worker(model)
            if graph.signature not in self._sessions:
                self._sessions[graph.signature] = ConvertedSession(worker, model, graph, threads, cancel)
            return self._sessions[graph.signature]

    def session_lost(self) -> list[str]:
        self.close()
        return []

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.stop()


class ConvertedSession:
    """One signature of a converted model, loaded in the worker. With `keeps_inner`, a run keeps all its tensors."""

    def __init__(
        self,
        worker: WorkerClient,
        model: ConvertedModel,
        graph: ConvertedGraph,
        threads: int | None,
        cancel: CancelToken,
        *,
        keeps_inner: bool = False,
    ) -> None:
        _refuse_unrunnable(model)
        self.worker = worker
        self._graph = graph
        self._lock = threading.Lock()  # an interpreter runs one request at a time
        settings: dict[str, Any] = {
            "path": os.path.abspath(model.source.file),
            "inputs": graph.inputs,
            "outputs": graph.outputs,
            "threads": threads or os.cpu_count() or 1,
        }
        if model.converted.format == "tflite":
            settings.update(signature=graph.signature, subgraph=graph.subgraph, keeps_inner=keeps_inner)
            settings.update(has_state_tensors=graph.has_state_tensors)
        else:
            inner = [str(key) for op in graph.ops for key in op.outputs if key not in graph.outputs]
            settings.update(extra_outputs=extra_outputs(inner) if keeps_inner else None)
        self._request(cancel, native.converted.set_dtypes, numpy_storage())
        start = time.perf_counter()
        opened = self._request(cancel, native.converted.open_session, model.converted.format, settings)[0]
        self.load_seconds = time.perf_counter() - start
        self.number: int = opened[0]
        self.description: str = opened[1]

    def run(self, feeds: Sequence[Tensor], cancel: CancelToken) -> dict[TensorKey, Tensor]:
        """Run on one tensor for each input, and return the outputs. Both are in the dtypes that the runtime holds."""
        results = self._request(cancel, native.converted.run, self.number, tensors=feeds)[1]
        return dict(zip(self._graph.outputs.values(), results, strict=True))

    def inner_tensors(self, keys: Sequence[TensorKey], cancel: CancelToken) -> list[Tensor]:
        """Return the values that tensors had in the last run."""
        return self._request(cancel, native.converted.inner_tensors, self.number, list(keys))[1]

    def close(self) -> None:
        """Free the session's memory in the worker."""
        with suppress(Error):
            self.worker.call(native.objects.release, self.number)

    def _request(
        self, cancel: CancelToken, request: Request, *arguments: object, tensors: Sequence[Tensor] | None = None
    ) -> tuple[Any, list[Tensor]]:
        with cancel.holding(self._lock):
            try:
                return self.worker.fetch(request, *arguments, tensors=tensors, cancel=cancel)
            except StatusError as error:
                raise _runtime_error(self.worker, error) from None
            except (Interrupted, TimedOut, KeyboardInterrupt):  # a run cannot be stopped in any other way
                self.worker.stop()
                raise


def _runtime_error(worker: WorkerClient, error: StatusError) -> StatusError:
    """Return the runtime's error without the C++ locations in it."""
    cause = " ".join(_RUNTIME_MARKUP.sub("", error.message).split())[:_MAX_MESSAGE_LENGTH]
    verb = "cannot load the model" if error.code == "FAILED_PRECONDITION" else "failed"
    return StatusError(f"{worker.library} {verb}: {cause}", code=error.code)


def _refuse_unrunnable(model: ConvertedModel) -> None:
    if model.changed_on_disk:
        raise InputError(f"{model.source.path} changed on disk since it was loaded", "`load` it again")
    flex_ops = [op.removeprefix("Flex") for op in model.converted.op_counts if op.startswith("Flex")]
    if flex_ops:
        raise InputError(
            f"{model.source.path} has TensorFlow ops (Flex ops), which LiteRT cannot run: {listed(flex_ops, 20)}",
            "convert it without SELECT_TF_OPS; for a recurrent layer, fixing the batch size often makes that possible",
            code="UNIMPLEMENTED",
        )


class ConvertedPlan:
    """A checked run of a converted model, as `RunPlan` is of a TensorFlow model. Its values are real numbers."""

    def __init__(self, workspace: Workspace, resolved: ResolvedRun, threads: int | None) -> None:
        model, signature = resolved.names.model, resolved.names.signature
        assert isinstance(model, ConvertedModel)
        if signature is None:
            raise InputError("the model has several signatures", f"pick one with --sig: {listed(model.signatures)}")
        inputs = {port.ref for port in signature.inputs.values()}
        outputs = {port.ref for port in signature.outputs.values()}
        unusable = [name for name, ref in resolved.feeds.items() if ref not in inputs]
        unusable += [name for name, ref in resolved.fetches.items() if ref not in outputs]
        if unusable or resolved.targets:
            hint = f"its inputs are {listed(signature.inputs)}, and its outputs {listed(signature.outputs)}"
            raise InputError("a converted model can only be fed its inputs and asked for its outputs", hint)
        resolved.refuse_missing()
        self.resolved = resolved
        self.model = model
        self.graph = model.converted.graphs[signature.key]
        self.ops = set(model.converted.op_counts)
        self.feed_specs: dict[str, TensorSpec] = {name: declared_feed(resolved.names, name) for name in resolved.feeds}
        self.feeds = {name: model.tensor_keys[ref.node] for name, ref in resolved.feeds.items()}
        self.fetches = {name: model.tensor_keys[ref.node] for name, ref in resolved.fetches.items()}
        self._host = workspace.extension(RuntimeHost)
        self._threads = threads
        self._clipped_inputs: set[str] = set()

    def shared_session(self, cancel: CancelToken) -> ConvertedSession:
        """Return the session in which `run` runs, and load the model if need be."""
        return self._host.shared_session(self.model, self.graph, self._threads, cancel)

    def new_session(self, cancel: CancelToken, *, keeps_inner: bool = False) -> ConvertedSession:
        """Load another copy of the model, with state of its own. The caller closes it."""
        worker = self._host.worker(self.model)
        return ConvertedSession(worker, self.model, self.graph, self._threads, cancel, keeps_inner=keeps_inner)

    def run(self, values: Mapping[str, Tensor], cancel: CancelToken, *, note_gaps: bool = False) -> dict[str, Tensor]:
        """Run with the feed `values`, and return the results by name. `note_gaps` is as in `RunPlan`, and unused."""
        return self.run_in(self.shared_session(cancel), values, cancel)

    def run_in(self, session: ConvertedSession, values: Mapping[str, Tensor], cancel: CancelToken) -> dict[str, Tensor]:
        """Like `run`, in the given session."""
        results = session.run(self._stored_feeds(values), cancel)
        outputs = {}
        for name, key in self.fetches.items():
            quantization = self._port(key).quantization
            outputs[name] = dequantize(results[key], quantization) if quantization else results[key]
        return outputs

    def time_runs(
        self, feeds: Mapping[str, Tensor], schedule: TimingSchedule, cancel: CancelToken, report: Callable[[int], None]
    ) -> RunTimings:
        """Time runs in the worker. Each further concurrent loop has a copy of the model, as an interpreter needs."""
        shared, tensors = self.shared_session(cancel), self._stored_feeds(feeds)
        worker = shared.worker
        copies = [self.new_session(cancel) for _ in range(schedule.concurrency - 1)]
        benchmark = worker.call(native.timing.new, *schedule)
        try:
            loop = native.converted.timing_loop
            calls = [worker.start(loop, benchmark, each.number, tensors=tensors) for each in [shared, *copies]]
            if reason := wait_for_loops(calls, cancel, lambda: report(worker.call(native.timing.count, benchmark))):
                worker.stop()
                raise reason
            for call in calls:
                call.result()
            nanos, *measured = worker.call(native.timing.result, benchmark)
            return RunTimings(np.frombuffer(nanos, np.int64), *measured)  # type: ignore[arg-type]
        except StatusError as error:
            raise _runtime_error(worker, error) from None
        finally:
            for session in copies:
                session.close()
            with suppress(Error):
                worker.call(native.objects.release, benchmark)

    def _port(self, key: TensorKey) -> ConvertedTensor:
        """Return an input or output. One of ONNX has no scale of its own, so its integers are what the user means."""
        tensor = self.graph.tensors[key]
        return tensor if self.model.converted.format == "tflite" else tensor._replace(quantization=None)

    def _stored_feeds(self, values: Mapping[str, Tensor]) -> list[Tensor]:
        """Return the feeds in the order and the dtypes that the runtime takes."""
        by_key = {key: self._stored_feed(name, values[name], self._port(key)) for name, key in self.feeds.items()}
        return [by_key[key] for key in self.graph.inputs.values()]

    def _stored_feed(self, name: str, value: Tensor, port: ConvertedTensor) -> Tensor:
        """Quantize a feed if its input is quantized, with a note the first time that this clips it."""
        if port.quantization is None or port.spec.dtype is None:
            return value
        low, high = real_range(port.quantization, port.spec.dtype)
        step = port.quantization.scales[0]
        if name not in self._clipped_inputs and not ((value.array >= low - step) & (value.array <= high + step)).all():
            self._clipped_inputs.add(name)
            given = f"{value.array.min():.3g} to {value.array.max():.3g}"
            note(
                f"{name} is clipped: it has values from {given}, and the quantized input holds {low:.3g} to {high:.3g}"
            )
        return quantize(value, port.quantization, port.spec.dtype)
