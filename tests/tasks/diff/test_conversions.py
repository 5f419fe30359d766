"""TFLite and ONNX models, and files of tensors: running them, and comparing them with TensorFlow."""

import json
import os
import signal
from collections import Counter

import numpy as np
import planted_faults
import pytest
from graphs import saved_model_oracle
from helpers import children

from tfsh import _extras
from tfsh import open as open_model

CIRCLE = "image=@circle.png --scale 0,1"
# The usual seeds give two sound conversions, and a fault in each format. TFSH_TEST_SEEDS=100:400 tries that range.
SEEDS = range(*map(int, os.environ.get("TFSH_TEST_SEEDS", "2:8").split(":")))
# In 1024 a wrong activation is nearest to a tensor inside GELU. In 1106 only inherited rounding is clipped.
HARD_SEEDS = (1024, 1106)


def write_onnx(path, inputs, nodes, outputs, **constants):
    """`inputs` and `outputs` map names to the shapes of float tensors. A node is its op, its inputs and its output."""
    from onnx import TensorProto, helper, numpy_helper

    def declared(ports):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in ports.items()]

    made = [helper.make_node(op, sources, [result]) for op, sources, result in nodes]
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(made, "test", declared(inputs), declared(outputs), stored)
    path.write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
    )


def write_graph(tf, path, build, **shapes):
    with tf.Graph().as_default() as graph:
        build(*(tf.compat.v1.placeholder(tf.float32, shape, name) for name, shape in shapes.items()))
    path.write_bytes(graph.as_graph_def().SerializeToString())


def test_a_tflite_model_runs_and_scores_as_tensorflow_does(tf, shell, in_demo):
    images = np.random.default_rng(0).random((5, 32, 32, 3), "float32")
    np.save(in_demo / "x.npy", images)
    expected = saved_model_oracle(tf, in_demo / "cnn", {"image": images})["scores"]
    result = shell("load cnn.tflite; score x.npy --batch 2 -o y.npy; run image=@x.npy --json")
    np.testing.assert_allclose(result.array("scores"), expected, atol=1e-5)
    np.testing.assert_allclose(np.load(in_demo / "y.npy"), expected, atol=1e-5)
    assert shell("info --json").json["ops"]["CONV_2D"] == 2
    assert shell("bench --runs 4 --concurrency 2 --json").json["runs"] == 4
    assert "info, run, score, bench and diff work on it" in shell("summary", status=2).err
    assert "cannot be loaded with --init" in shell("load cnn.tflite --init", status=2).err


def test_the_api_opens_a_converted_model(demo):
    image = np.zeros((1, 32, 32, 3))
    with open_model(demo / "cnn.tflite") as session:
        assert session.info()["format"] == "tflite"
        assert session.run(feeds={"image": image})["scores"].sum() == pytest.approx(1)
        assert session.diff(demo / "cnn.tflite", {"image": image})["same"]


def test_quantized_inputs_and_outputs_are_real_numbers(tf, shell, tmp_path):
    double = tf.function(lambda x: x * 2, input_signature=[tf.TensorSpec([None, 2], name="x")])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([double.get_concrete_function()], tf.Module())
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[np.float32([[-1, 1]])]]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    result = shell("load m.tflite; run x=[[0.25,-0.5],[9,0]] --json")
    np.testing.assert_allclose(*result.outputs.values(), [[0.5, -1], [2, 0]], atol=0.03)
    assert "x is clipped" in result.err
    assert [port["dtype"] for port in shell("info --json").json["quantized"]] == ["int8", "int8"]


def test_models_that_cannot_run_name_the_cause(shell, in_demo, monkeypatch):
    write_onnx(in_demo / "odd.onnx", {"x": [2]}, [("NoSuchOp", ["x"], "y")], {"y": [2]})
    assert "NoSuchOp" in shell("load odd.onnx; run x=[1,2]", status=3).err
    for name in ("odd.onnx", "cnn.tflite"):
        data = (in_demo / name).read_bytes()
        (in_demo / "cut").write_bytes(data[: len(data) // 2])
        assert "but is damaged" in shell("load cut", status=2).err
    monkeypatch.setitem(_extras._PACKAGES, "onnx", {"not_installed": "onnxruntime"})
    assert "pip install onnxruntime" in shell("load odd.onnx; run x=[1,2]", status=3).err


def test_a_runtime_that_dies_is_replaced(shell, tmp_path):
    write_onnx(tmp_path / "m.onnx", {"x:0": [None]}, [("Neg", ["x:0"], "y")], {"y": [None]})
    before = set(children(os.getpid()))
    assert shell("load m.onnx; run x=[1,2] --json").outputs == {"y": [-1, -2]}
    (worker,) = set(children(os.getpid())) - before
    os.kill(worker, signal.SIGKILL)
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    assert shell("run x:0=[3] --json").outputs == {"y": [-3]}


def test_renamed_reordered_and_transposed_ports_are_paired(tf, shell, tmp_path):
    write_graph(tf, tmp_path / "m.pb", lambda x: (tf.exp(x, "first"), tf.sin(x, "second")), x=[None, 4, 5, 3])
    channels_first = ["N", 3, 4, 5]
    nodes = [("Sin", ["data"], "out0"), ("Exp", ["data"], "out1")]
    write_onnx(tmp_path / "m.onnx", {"data": channels_first}, nodes, dict.fromkeys(["out0", "out1"], channels_first))
    result = shell("load m.pb; diff m.onnx first second x=rand(2,4,5,3) --json")
    assert result.json["same"] and list(result.json["outputs"]) == ["first", "second"]
    assert "is transposed" in result.err and "the other's out1" in result.err
    assert shell("load m.onnx; diff m.pb --json").json["same"]


def test_inputs_that_fit_either_way_are_not_guessed(tf, shell, tmp_path):
    write_graph(tf, tmp_path / "m.pb", lambda a, b: tf.subtract(a, b, "y"), a=[2], b=[2])
    write_onnx(tmp_path / "m.onnx", {"p": [2], "q": [2]}, [("Sub", ["q", "p"], "y")], {"y": [2]})
    assert "--pair a=p" in shell("load m.pb; diff m.onnx", status=2).err
    shell("diff m.onnx --pair a=q")
    assert shell("diff m.onnx --pair a=p --json", status=1).json["first_divergence"]["op"] == "Sub"


def test_every_fault_is_named_and_a_split_op_is_not(tf, shell, tmp_path):
    def build(x):
        shifted = tf.add(tf.sin(x, "first"), 1.0, "shift")
        tf.tanh(tf.exp(tf.square(shifted, "squared"), "second"), "y")

    write_graph(tf, tmp_path / "m.pb", build, x=[64])
    nodes = [
        ("Tanh", ["x"], "t0"),  # in place of Sin
        ("Add", ["t0", "most"], "t1"),
        ("Add", ["t1", "rest"], "t2"),
        ("Mul", ["t2", "t2"], "t3"),
        ("Softplus", ["t3"], "t4"),  # in place of Exp
        ("Tanh", ["t4"], "y"),
    ]
    write_onnx(tmp_path / "m.onnx", {"x": [64]}, nodes, {"y": [64]}, most=np.float32(0.99), rest=np.float32(0.01))
    np.save(tmp_path / "x.npy", np.linspace(-1.5, 0.1, 64, dtype="float32"))
    for line in ("load m.pb; diff m.onnx", "load m.onnx; diff m.pb"):
        faults = shell(f"{line} x=@x.npy --json", status=1).json["faults"]
        assert [(each["name"], each["other_op"]) for each in faults] == [("first", "Tanh"), ("second", "Softplus")]


def test_bad_calibration_is_told_from_rounding(shell, in_demo):
    sound = shell("load cnn; diff cnn-int8.tflite --data photos/ --scale 0,1 --layers --json", status=1).json
    assert sound["first_divergence"] is None and sound["layers"][0]["shape"] == [4, 32, 32, 3]
    assert all(0 <= layer["own_error"] < 0.05 and layer["snr_db"] > 15 for layer in sound["layers"])
    first = shell(f"diff cnn-bad.tflite {CIRCLE} --json", status=1).json["first_divergence"]
    assert (first["name"], first["cause"], first["levels_used"]) == ("image", "few levels", 2)
    shell("export g.json --format model-explorer --other cnn-bad.tflite --overlay range")
    (errors,), (ranges,) = (json.loads((in_demo / f"g.{kind}.json").read_text()).values() for kind in ("diff", "range"))
    assert "bgColor" in errors["results"][first["tensor"].removesuffix(":0")]
    ops = {node["id"]: node["label"] for node in json.loads((in_demo / "g.json").read_text())["graphs"][0]["nodes"]}
    assert "Const" in ops.values() and not {"Const", "ReadVariableOp"} & {ops[node] for node in ranges["results"]}
    between = shell(f"load cnn.tflite; diff cnn-bad.tflite {CIRCLE} --json", status=1).json
    assert between["first_divergence"]["cause"] == "few levels"


def test_saved_tensors_show_where_a_service_goes_wrong(tf, shell, tfsh, tmp_path):
    write_graph(tf, tmp_path / "m.pb", lambda x: tf.exp(tf.sin(tf.square(x), "middle"), "y"), x=[None, 4])
    x = np.float32([[0.5, 1, 1.5, 2]])
    np.savez(tmp_path / "right.npz", x=x.ravel().astype("float64"), y=np.exp(np.sin(x**2)))
    np.savez(tmp_path / "scaled.npz", x=x * 2, y=np.exp(np.sin((x * 2) ** 2)))
    np.savez(tmp_path / "inner.npz", x=x, dump=np.sin(x**2), y=np.exp2(np.sin(x**2)))
    assert "x is float64 in" in shell("load m.pb; diff right.npz").err
    faults = shell("diff scaled.npz x=[[0.5,1,1.5,2]] --json", status=1).json["faults"]
    assert [(each["name"], each["cause"]) for each in faults] == [("x", "input")]
    assert shell("diff inner.npz --json", status=1).json["first_divergence"]["ops"] == ["y"]
    assert "another dtype" in shell("diff right.npz x=rand(2,4)", status=2).err
    assert tfsh("diff", "right.npz", "m.pb", "--json").json["same"]
    outputs = tfsh("diff", "right.npz", "inner.npz", "--json", status=1).json["outputs"]
    assert {name: errors["same"] for name, errors in outputs.items()} == {"x": True, "y": False}


@pytest.mark.parametrize("wrong", [False, True])
def test_half_precision_is_paired_by_value(wrong, tf, shell, tmp_path):
    kernels = np.random.default_rng(0).normal(0, 0.3, (3, 16, 16))

    def network(scope, dtype, middle_factor):
        def build(x):
            x = tf.cast(x, dtype)
            for index, kernel in enumerate(kernels):
                with tf.name_scope(f"{scope}{index}"):
                    x = tf.tanh(x @ tf.constant(kernel * (middle_factor if index == 1 else 1), dtype))
            tf.identity(tf.cast(x, tf.float32), "y")

        return build

    write_graph(tf, tmp_path / "a.pb", network("layer", tf.float32, 1), x=[4, 16])
    write_graph(tf, tmp_path / "b.pb", network("half", tf.float16, 1.2 if wrong else 1), x=[4, 16])
    result = shell("load a.pb; diff b.pb x=randn --only outputs --layers --json", status=1).json
    assert [layer["name"] for layer in result["layers"]][1:3] == ["layer0/matmul", "layer0/Tanh"]
    assert [(each["name"], each["cause"]) for each in result["faults"]] == [("layer1/matmul", "weight")] * wrong


def test_planted_faults_are_located_without_false_alarms(tf, shell, tmp_path):
    def diff(original, converted, feed):
        return shell(f"load {original}; diff {converted} x=@{feed} --layers --json", status=None).json

    counts = Counter()
    for seed in (*SEEDS, *HARD_SEEDS):
        file_format, fault, result = planted_faults.trial(tf, seed, tmp_path, diff)
        found = planted_faults.judge(fault, result)
        print(seed, file_format, fault, dict(found))
        counts += found
        assert result["same"] == (fault is None) or file_format.startswith("int8")
    print(dict(counts))
    assert counts["located"] == counts["planted"] > 0
    assert not (counts["false alarms"] or counts["wrong causes"])
