"""Open the module of an XlaCallModule node, once, or say why it cannot be opened."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from tfsh._errors import TensorFlowError
from tfsh._graph.attrs import attr
from tfsh._notes import note

if TYPE_CHECKING:
    from tfsh._graph import protos

_UNSUPPORTED_ATTRS = {
    "function_list": "it calls TensorFlow functions",
    "has_token_input_output": "it has side effects",
    "dim_args_spec": "it passes its polymorphic sizes in an obsolete way",
}


def _reason(error: Exception) -> str:
    """Say in one line why a module could not be opened."""
    if isinstance(error, (LookupError, ValueError)):
        return "tfsh does not understand its text"
    message = error.message if isinstance(error, TensorFlowError) else str(error)
    if "dialect 'sdy'" in message:
        return "it has sharding annotations"
    return message.partition("\n")[0].rpartition("error: ")[2]


class ModuleReader:
    """Converts modules to functions, and keeps the results. `print_module` asks the library for a module's text."""

    def __init__(self, print_module: Callable[[bytes], str]) -> None:
        self._print_module = print_module
        self._opened: dict[bytes, list[protos.FunctionDef]] = {}
        self._lock = threading.Lock()

    def functions(self, node: protos.NodeDef) -> list[protos.FunctionDef]:
        """Return the function that stands for the node's module, and then those that it uses.

        If the module cannot be opened, return [], with a note the first time.
        """
        from tfsh._graph.stablehlo.parser import UnsupportedModuleError

        module = attr(node, "module").s
        with self._lock:
            if module not in self._opened:
                try:
                    self._opened[module] = self._convert(node, module)
                except (UnsupportedModuleError, TensorFlowError, RecursionError, LookupError, ValueError) as error:
                    self._opened[module] = []
                    note(f"cannot open the module of {node.name}, so it stays one op: {_reason(error)}")
            return self._opened[module]

    def returned_inputs(self, node: protos.NodeDef) -> dict[int, int]:
        """Map each output that the node's module returns unchanged to the index of that input."""
        functions = self.functions(node)
        if not functions:
            return {}
        body = functions[0]
        inputs = {argument.name: index for index, argument in enumerate(body.signature.input_arg)}
        returned = (body.ret[result.name] for result in body.signature.output_arg)
        return {index: inputs[tensor] for index, tensor in enumerate(returned) if tensor in inputs}

    def _convert(self, node: protos.NodeDef, module: bytes) -> list[protos.FunctionDef]:
        from tfsh._graph.stablehlo.converter import convert
        from tfsh._graph.stablehlo.parser import UnsupportedModuleError, parse_module

        for key, reason in _UNSUPPORTED_ATTRS.items():
            value = attr(node, key)
            if value.b or value.list.func or value.list.s:
                raise UnsupportedModuleError(reason)
        parsed = parse_module(self._print_module(module))
        named = re.match(r"module @(\w+)", parsed.header)
        return convert(parsed, node, f"__module_{named[1] if named else 'main'}_{len(self._opened)}")
