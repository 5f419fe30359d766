"""TensorFlow's failures, retold as a cause and the next thing to try. The status code is kept."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

from tfsh._errors import Error, StatusError, counted, listed
from tfsh._graph import functions as fn
from tfsh._graph.op_sources import likely_source
from tfsh._model.model import Model
from tfsh._model.state import restoring_advice
from tfsh._text import quoted
from tfsh._urls import with_urls

PRIVATE_SCOPE = re.compile(r"\btfsh_\d+/")
_LONGEST = 500


class Unexplained(StatusError):
    """A failure with no advice to give. Its hint, if it has one, only names the node."""


def explain(error: Error, model: Model, known_ops: Callable[[], Collection[str]]) -> Error:
    if not isinstance(error, StatusError) or error.hint:
        return error
    text = with_urls(PRIVATE_SCOPE.sub("", error.message))
    if advised := _unknown_ops(text, model, known_ops) or _known_failure(text, model):
        return StatusError(*advised, code=error.code)
    return Unexplained(*_tidy(text), code=error.code)


def _unknown_ops(text: str, model: Model, known_ops: Callable[[], Collection[str]]) -> tuple[str, str] | None:
    named = re.search(r"Op type not registered '([^']*)'", text)
    if named is None:
        return None
    known = known_ops()
    used = dict.fromkeys(node.op for node in fn.with_bodies(model.graph.nodes.values(), model.functions))
    missing = [op for op in {**used, named[1]: None} if op not in known and op not in model.functions]
    missing = missing or [named[1]]
    sources = list(dict.fromkeys(filter(None, map(likely_source, missing))))
    packages = [source for source in sources if source.islower()]
    hint = f"load the op library with --plugin {packages[0] if packages else 'LIB.so'}"
    hint += "" if packages else ", or --functions FILE for a function"
    hint += "\nor write a stand-in with numpy: see `help plugin python`"
    message = f"the library lacks {counted(len(missing), 'op')} that the model uses: {listed(missing, 100)}"
    return message, (f"likely from {listed(sources)}\n{hint}" if sources else hint)


def _known_failure(text: str, model: Model) -> tuple[str, str] | None:
    if found := re.search(
        r"device for operation (\S+?):.*?(?:assigned to|device specification) '?([^\s']+)", text, re.DOTALL
    ):
        return (
            f"node {found[1]} is pinned to {found[2]}, where it cannot run here",
            "load with --soft-placement (in C: ConfigProto.allow_soft_placement) or --clear-devices",
        )
    pattern = r"uninitialized value (\S+)|Could not find variable (\S+?)\.\s|reading resource variable (\S+) from"
    if found := re.search(pattern, text):
        return f"variable {found[found.lastindex or 0]} has no value", restoring_advice(model)
    if "Failed to find any matching files" in text and model.checkpoint and set("*?[") & set(model.checkpoint.prefix):
        return f"TensorFlow reads {model.checkpoint.prefix} as a pattern", "rename the folder, without any of * ? ["
    if re.search("Table not initialized", text, re.IGNORECASE):
        return (
            f"a lookup table has not been filled{_where(text, ' (', ')')}",
            "load with --init to run the tables' initialisers",
        )
    if found := re.search(r"No OpKernel was registered to support Op '(\w+)'|No registered '(\w+)' OpKernel", text):
        op = found[1] or found[2]
        if "PyFunc" in op:
            return _callback(op)
        types = re.findall(r"\b(\w+)=DT_(\w+)", text.partition("Registered")[0])
        given = f" with {', '.join(f'{name}={dtype.lower()}' for name, dtype in dict(types).items())}" if types else ""
        return (
            f"the library has no kernel for {op}{given}{_where(text, ' (', ')')}",
            f"`show {quoted(op)}` lists its kernels; --plugin LIB can add one",
        )
    if re.search(r"Retval\[\d+\] does not have value|tensor returned for \S+ was not valid", text):
        return (
            "a fetch lies on a branch that this run did not take",
            "fetch the Merge node after it, or change the condition",
        )
    if found := re.search(r"Queue '(?:_\d+_)?(.*?)' is closed( and has insufficient)?", text):
        return (
            f"queue {found[1]} is closed{' and has too few elements left' if found[2] else ''}",
            "`reset` makes new queues",
        )
    if "Run call was cancelled" in text:
        return "the session has been cancelled", "run it again"
    if "Session has been closed" in text:
        return "the session was closed during the run", "run it again"
    return None


def _callback(op: str) -> tuple[str, str]:
    return (
        f"the model calls back into Python ({op}), and that code is not in the model",
        "export it again with TensorFlow ops in place of tf.py_function or tf.numpy_function",
    )


def _where(text: str, before: str, after: str = "") -> str:
    found = re.search(r"\{\{node (\S+?)\}\}", text)
    return f"{before}node {found[1]}{after}" if found else ""


def _tidy(text: str) -> tuple[str, str | None]:
    first = re.search(r"\(0\) [A-Z_a-z ]+: (.*?)(?:\n\s*\(1\) |\n\d+ successful)", text, re.DOTALL)
    cause = re.split(r"\n\s*\[\[|\s*\[\[(?:\{\{|[Nn]ode\b)", first[1] if first else text)[0]
    cause = re.sub(r"\{\{function_node \S+\}\} ?", "", cause)
    cause = " ".join(re.sub(r"\{\{node (\S+?)\}\}", r"\1", cause).split())
    return cause[:_LONGEST] + ("…" if len(cause) > _LONGEST else ""), _where(text, "in ") or None
