"""The library's failures get their classes and fields from words that the real library says."""

import re
from contextlib import closing

import _cffi_backend
import pytest
from helpers import EXAMPLES

from tfsh._cancel import CancelToken
from tfsh._errors import LibraryError, StatusError
from tfsh._graph import protos
from tfsh._graph.builder import GraphBuilder
from tfsh._graph.dtypes import INT32
from tfsh._library import failures, native
from tfsh._library.failures import RewritingFailure
from tfsh._model.model import Model
from tfsh._runtime.workspace import Workspace


def test_an_unknown_op_is_a_field(shell):
    graph = protos.GraphDef(node=[protos.NodeDef(name="n", op="Unheard")]).SerializeToString()
    with pytest.raises(failures.UnknownOp) as caught:
        shell.workspace.worker().call(native.graphs.infer, graph, [])
    assert (caught.value.op, caught.value.code) == ("Unheard", "NOT_FOUND")


def test_the_nodes_of_a_refused_graph_are_a_field(shell):
    graph = protos.GraphDef(node=[protos.NodeDef(name="a/b", op="NoOp", input=["^gone"])]).SerializeToString()
    with pytest.raises(failures.ReportedStatus) as caught:
        shell.workspace.worker().call(native.graphs.infer, graph, [])
    assert "a/b" in caught.value.nodes and caught.value.nodes_under("a/") == ["b"]


def test_an_op_without_a_gradient_has_a_class(shell):
    graph = protos.GraphDef()
    for name, op, inputs, key in (("x", "Placeholder", [], "dtype"), ("y", "Cholesky", ["x"], "T")):
        graph.node.add(name=name, op=op, input=inputs).attr[key].type = 1
    with pytest.raises(failures.NoGradientRule):
        shell.workspace.worker().call(
            native.graphs.gradients, graph.SerializeToString(), [("y", 0)], [("x", 0)], [("x", 0)]
        )


def test_a_refused_step_of_a_partial_run_has_a_class(shell):
    """tfsh checks each step itself, so only a request can get this far."""
    shell(f"load {EXAMPLES}/steps.pbtxt; run sum a=1 b=2")
    session = shell.workspace.live_session
    worker, number = session.worker, session.number
    handle = worker.call(native.sessions.partial_setup, number, [("a", 0), ("b", 0)], [("sum", 0)], [])
    for fetch, kind in (("sum", failures.MissingFeeds), ("product", failures.StepRefused)):
        with pytest.raises(failures.ReportedStatus) as caught:
            worker.fetch(native.sessions.partial_step, number, handle, [], [(fetch, 0)], tensors=())
        assert type(caught.value) is kind


def test_a_missing_kernel_reads_the_same_in_a_graph_and_in_an_eager_op(shell, tmp_path):
    (tmp_path / "g.pbtxt").write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_HALF } } }
        node { name: "y" op: "Cholesky" input: "x" attr { key: "T" value { type: DT_HALF } } }""")
    said = "the library has no kernel for Cholesky with T=float16"
    assert f"{said} (node y)" in shell("load g.pbtxt; run y x=[[1]]", status=3).err
    assert f"{said} (NOT_FOUND)" in shell("op Cholesky float16([[1]])", status=3).err


def test_a_message_of_tfshs_own_is_not_read():
    own = StatusError("a node is called 'Table not initialized'")
    assert failures.explain(own, Model(), set) is own


def test_a_library_without_the_c_api_is_told_from_a_file_that_is_no_library(tmp_path):
    (tmp_path / "text.so").write_text("no library " * 20)
    reasons = []
    for path in (_cffi_backend.__file__, str(tmp_path / "text.so")):
        with closing(Workspace(path)) as workspace, pytest.raises(LibraryError) as caught:
            workspace.worker().call(native.registry.version)
        reasons.append(caught.value.message.removeprefix(f"cannot load {path}: "))
    assert reasons[0] == "it has no TensorFlow C API"
    assert reasons[1] not in ("", reasons[0]) and "cannot load" not in reasons[1]


@pytest.mark.parametrize(
    "inputs",
    [
        {"a": ["x"], "b": ["a:3"]},
        {"a": ["x"], "b": ["^a", "a"]},
    ],
)
def test_malformed_nodes_of_ours_are_not_blamed_on_the_model(shell, inputs):
    shell(f"load {EXAMPLES}/steps.pbtxt")
    session = shell.workspace.session(CancelToken())
    scope = session.scope()
    builder = GraphBuilder(scope)
    builder.constant(1, name="x")
    for name, sources in inputs.items():
        builder.node("Identity", *(re.sub(r"\b(?=[a-z])", scope, each) for each in sources), name=name, T=INT32)
    with pytest.raises(RewritingFailure):
        session.extend(builder.new_nodes)
