"""LiteRT's interpreter and ONNX Runtime's session, behind one interface. Each imports its runtime when it is made."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import Any


class RuntimeSession(ABC):
    """A loaded model with a fixed order of inputs and outputs."""

    description: str  # the runtime, its version and its kernels

    @abstractmethod
    def run(self, feeds: list[Any]) -> list[Any]:
        """Run the model on one array for each input, and return its outputs."""

    @abstractmethod
    def inner_tensor(self, key: Any) -> Any:
        """Return a tensor of the last run, or None if it has no value. The session must keep its inner tensors."""


class LiteRTSession(RuntimeSession):
    """One signature of a TFLite model. `inputs` and `outputs` have each tensor's name and index."""

    def __init__(
        self,
        path: str,
        inputs: dict[str, int],
        outputs: dict[str, int],
        threads: int,
        *,
        signature: str | None,
        subgraph: int,
        has_state_tensors: bool,
        keeps_inner: bool,
    ) -> None:
        from ai_edge_litert import __version__
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        # XNNPACK takes over whole parts of the graph, and does not show the tensors in them.
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if keeps_inner else OpResolverType.AUTO
        self._interpreter = Interpreter(
            path,
            num_threads=threads,
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=keeps_inner,
        )
        self._interpreter.allocate_tensors()
        self._inputs, self._outputs, self._subgraph = inputs, outputs, subgraph
        self._has_state_tensors = has_state_tensors
        self._signature = None if signature is None else self._interpreter.get_signature_runner(signature)
        self._input_shapes: list[tuple[int, ...]] = []
        self.description = f"LiteRT {__version__} with {'its built-in kernels' if keeps_inner else 'XNNPACK'}"

    def run(self, feeds: list[Any]) -> list[Any]:
        if self._has_state_tensors:  # in TensorFlow, a recurrent layer starts every run from zeros
            self._interpreter.reset_all_variables()
        if self._signature is not None:
            results = self._signature(**dict(zip(self._inputs, feeds, strict=True)))
            return [results[name] for name in self._outputs]
        by_index = dict(zip(self._inputs.values(), feeds, strict=True))
        shapes = [array.shape for array in feeds]
        if shapes != self._input_shapes:
            self._input_shapes = []  # in case these shapes are rejected
            for index, array in by_index.items():
                self._interpreter.resize_tensor_input(index, array.shape)
            self._interpreter.allocate_tensors()
            self._input_shapes = shapes
        for index, array in by_index.items():
            self._interpreter.set_tensor(index, array)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs.values()]

    def inner_tensor(self, key: Any) -> Any:
        try:
            return self._interpreter.get_tensor(key, self._subgraph)
        except ValueError:  # it is empty, or of a type that numpy cannot hold
            return None


class OnnxRuntimeSession(RuntimeSession):
    """An ONNX model. To keep inner tensors, `extra_outputs` is a protobuf message that adds them to its outputs."""

    def __init__(
        self, path: str, inputs: dict[str, str], outputs: dict[str, str], threads: int, *, extra_outputs: bytes | None
    ) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # every error is also raised
        # Idle threads that spin take the processor from the parent, which is reading the next rows. A brief spin
        # between ops is enough to keep a run's latency low.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
        model: str | bytes = path
        if extra_outputs is not None:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", os.path.dirname(path)
            )
            with open(path, "rb") as file:
                model = file.read() + extra_outputs
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._fetched = [each.name for each in self._session.get_outputs()]
        self._keeps_inner = extra_outputs is not None
        self._inner: dict[str, Any] = {}
        optimisation = " without optimisation" if self._keeps_inner else ""
        self.description = f"ONNX Runtime {onnxruntime.__version__}{optimisation}"

    def run(self, feeds: list[Any]) -> list[Any]:
        by_name = dict(zip(self._inputs, map(_with_text_strings, feeds), strict=True))
        results = dict(zip(self._fetched, self._session.run(self._fetched, by_name), strict=True))
        if self._keeps_inner:
            self._inner = {**by_name, **results}
        return [results[name] for name in self._outputs]

    def inner_tensor(self, key: Any) -> Any:
        return self._inner.get(key)


def _with_text_strings(array: Any) -> Any:
    """Decode an array of byte strings, since ONNX Runtime would take the repr of each."""
    if array.dtype != object:
        return array
    decoded = array.copy()
    decoded.reshape(-1)[:] = [item.decode() for item in array.flat]
    return decoded
