"""Classify libtensorflow's error messages, and rewrite them for the user. No other module parses them.

A status code seldom says enough, so `classify_status` gives each failure an exception class with fields that callers
can test. `explain` turns it into a cause and the next thing to try. Both keep the status code.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection

from tfsh._errors import Error, StatusError, counted, listed
from tfsh._graph import dtypes
from tfsh._graph import functions as fn
from tfsh._graph.op_sources import likely_source
from tfsh._library.sandbox import WorkerSandbox
from tfsh._model.model import Model
from tfsh._model.permissions import ALLOW_NETWORK_HINT, allow_write_hint, user_can_write
from tfsh._model.state import restoring_advice
from tfsh._text import quoted
from tfsh._urls import copies_as_urls

PRIVATE_SCOPE = re.compile(r"\btfsh_partial_split_\d+/")  # the name scope of the nodes that tfsh adds to a graph
_MAX_MESSAGE_LENGTH = 500


class ReportedStatus(StatusError):
    """An error status from libtensorflow, with its original message."""

    def _find(self, pattern: str) -> str | None:
        found = re.search(pattern, self.message)
        return found[1] if found else None

    @property
    def peer(self) -> str | None:
        """The /job:... name of the task that another task failed to reach."""
        return self._find(r"remote target (/job:\S+)")

    @property
    def peer_address(self) -> str | None:
        """The HOST:PORT that gRPC failed to reach."""
        return self._find(r"ipv[46]:(\S+?:\d+)(?::\s|\s|$)")

    @property
    def late_tasks(self) -> list[str]:
        """The /job:... names of the tasks that did not arrive at a barrier in time."""
        return re.findall(r"/job:\S+/task:\d+", self.message.partition("out task names")[2])

    @property
    def nodes(self) -> list[str]:
        """The words in the message that may be node names. Check them against the graph."""
        return re.findall(r"(?:[Nn]ode|operation|for) '?([\w./>-]+)", self.message)

    def nodes_under(self, scope: str) -> list[str]:
        """Return the nodes in `scope` that the message names, with the scope removed."""
        return re.findall(re.escape(scope) + r"([\w./>-]+)", self.message)


class UnknownOp(ReportedStatus):
    """An op is not registered in the local library, or in a server's."""

    @property
    def op(self) -> str:
        """The op type that is not registered."""
        return self._find("Op type not registered '([^']*)'") or ""


class NoDevice(ReportedStatus):
    """An eager op cannot run on the device that was named."""

    @property
    def device(self) -> str | None:
        """The device specification that could not be satisfied."""
        return self._find("specification '([^']*)'")


class NoGradientRule(ReportedStatus):
    """The library cannot differentiate an op, whatever its types and attributes."""


class NoFilesystem(ReportedStatus):
    """No filesystem is registered for the scheme of a URL."""


class ServerStateLost(ReportedStatus):
    """A server no longer has the session or the eager context, as after a restart."""


class StepRefused(ReportedStatus):
    """A step of a partial run was rejected before it started. The run and the session are unchanged."""


class MissingFeeds(StepRefused):
    """A partial run needs more feeds before it can compute a fetch."""


class CauseHidden(ReportedStatus):
    """An op of a partial run failed, and the library reports only that the rest was cancelled."""


class MalformedGraph(ReportedStatus):
    """A graph that TensorFlow had accepted became invalid while it was prepared for a run. No op has run."""


class AlreadyRegistered(ReportedStatus):
    """A plugin registers something that is already registered."""


# Each row has a class, the status code that it requires (if any) and a pattern for the message. The first match wins.
_KINDS: tuple[tuple[type[ReportedStatus], str | None, str], ...] = (
    (UnknownOp, None, "Op type not registered '"),
    (NoDevice, None, "(?i)Could not satisfy device spec|unknown device|Malformed device"),
    (NoGradientRule, "NOT_FOUND", "No gradient defined"),
    (NoFilesystem, "UNIMPLEMENTED", "File system scheme"),
    (ServerStateLost, "ABORTED", r"(Session|Graph)\b.* is not found|different incarnation|restarted"),
    (ServerStateLost, None, "Unable to find a context_id"),
    (MissingFeeds, "INVALID_ARGUMENT", "can't be computed from the feeds"),
    (StepRefused, "INVALID_ARGUMENT", "has already been (fed|fetched)|was not specified in partial_run_setup"),
    (CauseHidden, None, "RecvAsync is cancelled"),
    (MalformedGraph, None, r"Incomplete graph, missing \d+ inputs|has inputs from different frames"),
    (MalformedGraph, None, "Unknown input node|Connecting to invalid output|Control dependencies must come after"),
    (AlreadyRegistered, None, "already (registered|exists)"),
)


def classify_status(code: str, message: str) -> ReportedStatus:
    """Return the most specific exception for a status code and message from the library."""
    matching = (
        kind for kind, required_code, pattern in _KINDS if required_code in (None, code) and re.search(pattern, message)
    )
    return next(matching, ReportedStatus)(message, code=code)


def missing_symbol(message: str) -> str:
    """Return the name of the C function in cffi's "symbol not found" message."""
    return message.split("'")[1]


def fatal_reason(last_words: str) -> str | None:
    """Return the status message in the worker's last output, if the library aborted because of one."""
    status = re.search(r"\b(?:INVALID_ARGUMENT|ALREADY_EXISTS|FAILED_PRECONDITION|INTERNAL): (.*)", last_words)
    return re.sub(r";? in OpDef: .*|\)+$", "", status[1]) if status else None


def short_message(error: Error, subject: str | None = None) -> str:
    """Return the message on one line, without gRPC details, and without a `subject` that the caller names itself."""
    remarks = r"Additional GRPC error|The error could be from a previous|\[type\.googleapis|RPC: /"
    text = re.split(remarks, error.message)[0].replace("Collective ops is aborted by: ", "")
    if subject:
        text = re.sub(f"{re.escape(subject)}[:;] ", "", text)
    return " ".join(text.split())[:400]


class UnexplainedStatus(StatusError):
    """A library failure for which tfsh has no advice. Its hint, if any, only names the node."""


def explain(
    error: Error, model: Model, known_ops: Callable[[], Collection[str]], sandbox: WorkerSandbox | None = None
) -> Error:
    """Rewrite a library error as a cause and a hint.

    An error that tfsh raised itself, or that already has a hint, is returned unchanged.
    """
    if not isinstance(error, ReportedStatus) or error.hint:
        return error
    text = copies_as_urls(PRIVATE_SCOPE.sub("", error.message))
    if sandbox is not None and (hint := _sandbox_hint(text, sandbox)):
        return StatusError(_first_cause(text)[0] + _node_phrase(text, " (", ")"), hint, code="PERMISSION_DENIED")
    if isinstance(error, MalformedGraph) and PRIVATE_SCOPE.search(error.message):
        return rewriting_error(_first_cause(text)[0])
    advice = _unknown_ops(error.op, model, known_ops) if isinstance(error, UnknownOp) else _known_failure(text, model)
    if advice:
        return StatusError(*advice, code=error.code)
    return UnexplainedStatus(*_first_cause(text), code=error.code)


class RewritingFailure(StatusError):
    """A copy of the graph that tfsh made has failed, and the model itself is not at fault. `cause` says how."""

    code = "INTERNAL"
    cause = ""


def rewriting_error(cause: str, hint: str | None = None) -> RewritingFailure:
    """Return the error for a rewritten copy of the graph that TensorFlow cannot run."""
    config = "graph_options { rewrite_options { disable_meta_optimizer: true } }"
    error = RewritingFailure(
        f"tfsh's copy of the graph failed, not the model itself: {cause}",
        hint or f"please report this; it may work without TensorFlow's optimizer: --config '{config}'",
    )
    error.cause = cause
    return error


def _sandbox_hint(text: str, sandbox: WorkerSandbox) -> str | None:
    """Return the option that would have avoided a failure, if the sandbox caused it."""
    if sandbox.take_denied_socket():
        return ALLOW_NETWORK_HINT
    # The first form is the library's, and the second that of a Python plugin.
    found = re.search(r"(?:^|\}\} |: )([^\n{}]+?); Permission denied|Permission denied: b?'(.+?)'", text)
    if found and sandbox.landlock and user_can_write(path := found[1] or found[2]):
        return allow_write_hint(path)
    return None


def _unknown_ops(named: str, model: Model, known_ops: Callable[[], Collection[str]]) -> tuple[str, str]:
    """Return a message that lists all of the model's unregistered ops, and a hint on where to get them."""
    known = known_ops()
    used = dict.fromkeys(node.op for node in fn.with_bodies(model.graph.nodes.values(), model.functions))
    missing = [op for op in {**used, named: None} if op not in known and op not in model.functions]
    missing = missing or [named]
    sources = list(dict.fromkeys(filter(None, map(likely_source, missing))))
    packages = [source for source in sources if source.islower()]
    hint = f"load the op library with --plugin {packages[0] if packages else 'LIB.so'}"
    hint += "" if packages else ", or --functions FILE for a function"
    hint += "\nor write a stand-in with numpy: see `help plugin python`"
    message = f"the library lacks {counted(len(missing), 'op')} that the model uses: {listed(missing, 100)}"
    return message, (f"likely from {listed(sources)}\n{hint}" if sources else hint)


def _known_failure(text: str, model: Model) -> tuple[str, str] | None:
    """Return a message and a hint if `text` is a failure that tfsh recognises."""
    if found := re.search(
        r"device for operation (\S+?):.*?(?:assigned to|device specification) '?([^\s']+)", text, re.DOTALL
    ):
        return (
            f"node {found[1]} is pinned to {found[2]}, where it cannot run here",
            "load with --soft-placement (in C: ConfigProto.allow_soft_placement) or --clear-devices",
        )
    pattern = r"uninitialized value (\S+)|Could not find variable (\S+?)\.\s|reading resource variable (\S+) from"
    if found := re.search(pattern, text):
        name = found[found.lastindex or 0]
        return f"variable {name} has no value", restoring_advice(model, [name])
    if "Failed to find any matching files" in text and model.checkpoint and set("*?[") & set(model.checkpoint.prefix):
        return f"TensorFlow reads {model.checkpoint.prefix} as a pattern", "rename the folder, without any of * ? ["
    if re.search("Table not initialized", text, re.IGNORECASE):
        return (
            f"a lookup table has not been filled{_node_phrase(text, ' (', ')')}",
            "load with --init to run the tables' initialisers",
        )
    if found := re.search(r"No OpKernel was registered to support Op '(\w+)'|No registered '(\w+)' OpKernel", text):
        op = found[1] or found[2]
        if "PyFunc" in op:
            return _python_callback(op)
        return _no_kernel(op, text.partition("Registered")[0], _node_phrase(text, " (", ")"))
    if found := re.search(r"Could not find device for node: .*? = (\w+)\[(.*)", text):  # of an eager op
        return _no_kernel(found[1], found[2])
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
    if re.search(r"Cannot deserialize computation|XlaCallModuleOp with version \d+ is not supported", text):
        return (
            f"the library cannot read the module of an XlaCallModule{_node_phrase(text, ' (', ')')}",
            "it is probably too new: `check` gives its version, and says whether `export --repair` can lower it",
        )
    if "Run call was cancelled" in text:
        return "the session has been cancelled", "run it again"
    if "Session has been closed" in text:
        return "the session was closed during the run", "run it again"
    return None


def _no_kernel(op: str, attributes: str, where: str = "") -> tuple[str, str]:
    types = {key: dtypes.lookup(name) or name for key, name in re.findall(r"\b(\w+)=(DT_\w+)", attributes)}
    given = f" with {listed(f'{key}={dtype}' for key, dtype in types.items())}" if types else ""
    hint = f"`show {quoted(op)}` lists its kernels; --plugin LIB can add one"
    return f"the library has no kernel for {op}{given}{where}", hint


def _python_callback(op: str) -> tuple[str, str]:
    return (
        f"the model calls back into Python ({op}), and that code is not in the model",
        "export it again with TensorFlow ops in place of tf.py_function or tf.numpy_function",
    )


def _node_phrase(text: str, before: str, after: str = "") -> str:
    """Return 'node NAME' between `before` and `after`, or '' if `text` names no node."""
    found = re.search(r"\{\{node (\S+?)\}\}", text)
    return f"{before}node {found[1]}{after}" if found else ""


def _first_cause(text: str) -> tuple[str, str | None]:
    """Return the first cause in `text` without TensorFlow's markup, and a hint that names its node."""
    first = re.search(r"\(0\) [A-Z_a-z ]+: (.*?)(?:\n\s*\(1\) |\n\d+ successful)", text, re.DOTALL)
    cause = re.split(r"\n\s*\[\[|\s*\[\[(?:\{\{|[Nn]ode\b)", first[1] if first else text)[0]
    cause = re.sub(r"\{\{function_node \S+\}\} ?", "", cause)
    cause = " ".join(re.sub(r"\{\{node (\S+?)\}\}", r"\1", cause).split())
    return cause[:_MAX_MESSAGE_LENGTH] + ("…" if len(cause) > _MAX_MESSAGE_LENGTH else ""), _node_phrase(
        text, "in "
    ) or None
