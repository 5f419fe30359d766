"""Inside an XlaCallModule: exports from JAX and from Keras on JAX, with JAX as the oracle."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose, assert_array_equal

from tfsh._graph import protos
from tfsh._library import native

BUILDER = ROOT / "tests/jax_models.py"
NAN_LINE = next(at for at, line in enumerate(BUILDER.read_text().splitlines(), 1) if "the line of the NaN" in line)

pytestmark = pytest.mark.skipif("TFSH_LIB" in os.environ, reason="only a wheel is known to print modules")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jax")
    subprocess.run([sys.executable, BUILDER, folder], check=True)
    return folder


@pytest.fixture
def expected(exports, tmp_path):
    """What JAX computes. The exports are linked into the shell's folder."""
    for path in exports.iterdir():
        (tmp_path / path.name).symlink_to(path)
    with np.load(exports / "expected.npz") as arrays:
        yield arrays


def edit_module(source, target, **attrs):
    """Copy a frozen graph, with other values for attributes of its XlaCallModule."""
    graph = protos.GraphDef.FromString(source.read_bytes())
    (node,) = (each for each in graph.node if each.op == "XlaCallModule")
    for name, value in attrs.items():
        node.attr[name].CopyFrom(value(node.attr[name]))
    target.write_bytes(graph.SerializeToString())


def test_ops_are_named_by_scope_and_primitive_and_have_source_lines(shell, expected):
    nodes = {node["name"]: node for node in shell("load net; ls --op 'stablehlo.*' --json").json["nodes"]}
    assert {"hidden/dot_general", "hidden/dot_general_1", "hidden/tanh", "head/squash/log"} <= nodes.keys()
    assert nodes["hidden/add"]["inputs"] == ["hidden/tanh", "hidden/dot_general_1"]
    assert (nodes["hidden/tanh"]["dtype"], nodes["hidden/tanh"]["shape"]) == ("float32", [None, 6])
    assert f"{BUILDER}:{NAN_LINE}" in shell("show squash/log").out
    tree = [row["name"] for row in shell("tree hidden/tanh --json").json["tree"]]
    assert tree == ["hidden/tanh", "hidden/dot_general", "serving_default_x", "w0"]


def test_summary_has_the_keras_layers_and_none_of_the_plumbing(shell, expected):
    summary = shell("load keras; summary image=@image.npy --json").json
    rows = [(row["name"], row["shape"], row["parameters"], row["macs"]) for row in summary["layers"]]
    assert rows == [
        ("image", [2, 6, 6, 2], 0, 0),
        ("conv", [2, 4, 4, 4], 76, 2 * 4 * 4 * 4 * 3 * 3 * 2),
        ("norm", [2, 4, 4, 4], 16, 0),
        ("depthwise", [2, 2, 2, 4], 40, 2 * 2 * 2 * 4 * 3 * 3),
        ("flatten", [2, 16], 0, 0),
        ("head", [2, 3], 51, 2 * 16 * 3),
    ]
    assert summary["complete"] and not summary["ran"]
    assert [row["name"] for row in shell("load net; summary --json").json["layers"]] == ["x", "hidden", "head"]


@pytest.mark.parametrize("model", ["net", "compiled"])
def test_inner_tensors_are_jaxs_at_any_batch_size_and_the_outputs_stay(shell, expected, model):
    plain = shell(f"load {model}; run x=@x.npy --json").array("y")
    inside = shell("run y hidden/tanh '*/log' x=@x.npy --json")
    assert_array_equal(inside.array("y"), plain)
    assert_allclose(inside.array("hidden/tanh"), expected["tanh"], atol=1e-6)
    assert_allclose(inside.array("head/squash/log"), expected["log"], atol=1e-6)
    assert not inside.err
    assert_allclose(shell("run hidden/tanh x=@x.npy[:2] --json").array("hidden/tanh"), expected["tanh"][:2], atol=1e-6)


def test_inner_tensors_follow_the_live_variables_and_can_be_fed(shell, expected):
    assert not shell("load net; assign w0 zeros; run hidden/tanh x=@x.npy --json").array("hidden/tanh").any()
    scores = np.exp(expected["w1"].sum(0))
    fed = shell("run y x=zeros(1,4) squash/log=ones(1,6) --json")
    assert_allclose(fed.array("y"), [scores / scores.sum()], rtol=1e-5)


def test_constants_and_other_dtypes(shell, expected):
    constants = {str(node["shape"]): node for node in shell("load constants; ls --op Const --json").json["nodes"]}
    shown = shell(f"run {constants['[4, 40]']['path']} table/dot_general x=@x.npy --json").outputs
    assert any(np.array_equal(np.float32(value), expected["table"]) for value in shown.values())
    product = (np.load(shell.cwd / "x.npy") @ expected["table"]).tolist()
    through_copy = shell(f"run y x=@x.npy 'table/dot_general={product}' --json")
    assert_allclose(through_copy.array("y"), expected["constants"], atol=0.05)


@pytest.mark.parametrize("model", ["net", "compiled"])
def test_nan_names_the_op_its_inputs_and_its_line(shell, expected, model):
    clean = shell(f"load {model}; nan x=@x.npy --json").json
    assert clean["complete"] and not clean["found"] and not clean["harmless"]
    found = shell("nan x=[[0,0,0,0],[50,-50,50,-50]] --json", status=1).json
    assert (found["name"], found["op"], found["index"][0]) == ("head/squash/log", "stablehlo.log", 1)
    assert found["source"] == f"{BUILDER}:{NAN_LINE}" and found["outputs"] == ["y"]
    assert [(each["name"], each["value"] < 0) for each in found["inputs"]] == [("head/squash/add", True)]


def test_nan_tells_a_mask_from_a_nan_that_an_argmax_hides(shell, expected):
    assert not shell("load constants; nan x=ones --json").json["found"]
    found = shell("nan x=@x.npy --json", status=1).json
    assert (found["name"], found["reaches_output"], found["outputs"]) == ("log", True, [])
    assert [each["name"] for each in found["inputs"]] == ["x"]


def test_loops_and_branches_open_like_tensorflows(shell, expected):
    np.save(shell.cwd / "large.npy", large := np.load(shell.cwd / "x.npy") + 30)
    fetched = shell("load control; run sqrt@1 branch1/mul x=@large.npy --json")
    second = np.sqrt(np.sqrt(large - 1) - 1)
    assert_allclose(fetched.array("sqrt@1"), second, rtol=1e-5)
    assert_allclose(fetched.array("branch1/mul"), np.sqrt(second - 1) * 2, atol=1e-5)
    found = shell("nan x=full(2.5,1,4) --json", status=1).json
    assert (found["name"].split("/")[-1], found["iteration"], found["loop"]["name"]) == ("sqrt", [2], "steps/while")
    assert found["complete"]
    assert shell("summary x=@large.npy --json").json["macs"] == 3 * 5 * 4 * 6


def test_a_feed_inside_a_loop_reaches_the_outputs(shell, expected):
    np.save(shell.cwd / "large.npy", large := np.load(shell.cwd / "x.npy") + 30)
    np.save(shell.cwd / "first.npy", np.sqrt(large - 1))
    fed = shell("load control; run y x=full(99,5,4) sqrt@0=@first.npy --json")
    assert_allclose(fed.array("y"), expected["control"], rtol=1e-5)


def test_diff_finds_the_first_divergence_between_exports(shell, expected):
    assert shell("load net; diff compiled x=@x.npy --only outputs --json").json["same"]
    first = shell("diff net-v2 x=@x.npy --json", status=1).json["first_divergence"]
    assert (first["name"], first["source"]) == ("head/squash/add", f"{BUILDER}:{NAN_LINE}")


def test_diff_against_the_same_model_on_tensorflow(shell, expected):
    assert shell("load net-v2; diff net-tf x=@x.npy --only outputs --json").json["same"]
    first = shell("load net; diff net-tf x=@x.npy --only outputs --json", status=1).json["first_divergence"]
    assert first["name"] == "head/squash/add" and first["other_tensor"].endswith("/add_1:0")


def test_a_profile_of_an_inner_fetch_has_the_time_of_the_module(shell, expected):
    profile = shell("load net; profile hidden/tanh x=@x.npy --json").json
    assert "XlaCallModule" in [node["op"] for node in profile["ops"]]


def test_keras_freezes_and_is_not_said_to_vary(shell, expected):
    assert not shell("load keras; check --json").json["warnings"]
    assert not shell("score image.npy").err
    frozen = shell("export frozen.pb --freeze; load frozen.pb; run output_0 conv/add image=@image.npy --json")
    assert_allclose(frozen.array("output_0"), expected["keras"], atol=1e-5)
    assert_allclose(frozen.array("conv/add"), expected["conv"], atol=1e-5)


def test_the_module_is_written_as_stablehlo(shell, expected):
    assert shell("load net; export module.mlir --json").json["modules"] == 1
    text = (shell.cwd / "module.mlir").read_text()
    assert "stablehlo.tanh" in text and "vhlo" not in text and "hidden/tanh" in text
    assert "no XlaCallModule" in shell("load net-tf; export other.mlir", status=2).err


def test_a_module_that_is_too_new_is_found_and_one_that_cannot_be_read_stays_closed(shell, expected):
    shell("load net; export net.pb --freeze")
    edit_module(shell.cwd / "net.pb", shell.cwd / "new.pb", version=lambda old: protos.AttrValue(i=99))
    (problem,) = shell("load new.pb; check --json", status=1).json["problems"]
    assert problem["kind"] == "module-too-new" and "version 99" in problem["message"]
    # No library here runs the original, so nothing shows that the outputs would agree.
    assert "not known to give" in shell("export lowered.pb --repair", status=2).err
    assert not (shell.cwd / "lowered.pb").exists()

    edit_module(shell.cwd / "net.pb", shell.cwd / "cut.pb", module=lambda old: protos.AttrValue(s=old.s[:200]))
    summary = shell("load cut.pb; summary --json")
    assert "cannot open the module of XlaCallModule" in summary.err and not summary.json["complete"]
    (problem,) = shell("check --json", status=1).json["problems"]
    assert "cannot read" in problem["message"] and "--repair" not in problem["fix"]


def test_a_module_stored_for_an_older_stablehlo_gives_the_same_outputs(shell, expected):
    plain = shell("load net; export net.pb --freeze; run x=@x.npy --json").array("y")

    def older(module):
        stored = shell.workspace.worker().call(native.mlir.for_version, module.s, "0.9.0")
        assert b"StableHLO_v0.9.0" in stored[:30] and b"StableHLO_v0.9.0" not in module.s[:30]
        return protos.AttrValue(s=stored)

    edit_module(shell.cwd / "net.pb", shell.cwd / "old.pb", module=older, version=lambda old: protos.AttrValue(i=9))
    assert_array_equal(shell("load old.pb; run y hidden/tanh x=@x.npy --json").array("y"), plain)


def test_commands_that_take_the_module_as_one_op_say_so(shell, expected):
    shell("load net")
    for line in (
        "export part.pb --fetches hidden/tanh",
        "debug start hidden/tanh x=@x.npy",
        "grad hidden/tanh --wrt x",
    ):
        assert "inside the module of XlaCallModule" in shell(line, status=2).err
