"""`diff`: what counts as a difference, and where two runs part."""

import shutil

import numpy as np
import pytest
from graphs import frozen

from tfsh._library.process import find_library


@pytest.fixture(scope="module")
def versions(tf, tmp_path_factory):
    """Exports of one small model, each with one thing changed. Every export numbers its functions anew."""
    folder = tmp_path_factory.mktemp("versions")

    def export(name, second=2.0, alpha=0.25, step=0.5, last=tf.tanh, scope="", rows=None, key="y", word="one"):
        module = tf.Module()
        module.first = tf.Variable([1.0, -1.0], name=f"first{scope}/w")
        module.second = tf.Variable([second, 3.0], name=f"second{scope}/w")
        module.calls = tf.Variable(0.0, name="calls")
        module.total = tf.Variable(0.0, name=f"first{scope}/total")
        (folder / "words.txt").write_text(f"zero\n{word}\n")
        module.words = tf.saved_model.Asset(str(folder / "words.txt"))

        @tf.function(autograph=False)
        def layers(x):
            with tf.name_scope(f"tally{scope}"):
                module.total.assign_add(tf.reduce_sum(x))
            x = tf.nn.leaky_relu(tf.multiply(x, module.first, name=f"first{scope}"), alpha, name="leaky")
            return tf.multiply(x, module.second, name=f"second{scope}")

        def serve(x):
            x = layers(x) + module.calls.assign_add(1) * tf.random.uniform([2])
            x = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * step), (0, x), name="spin")[1]
            return {key: tf.cond(tf.size(x) > 0, lambda: last(x, name="last"), lambda: x)}

        spec = tf.TensorSpec([rows, 2], name="x")
        tf.saved_model.save(module, str(folder / name), tf.function(serve, input_signature=[spec], autograph=False))

    export("base")
    export("again")
    export("weight", second=2.5)
    export("attr", alpha=0.5)
    export("body", step=0.25)
    export("op", last=tf.sin)
    export("renamed", scope="_7", second=2.5)
    export("signature", rows=1, key="z", word="uno")
    return folder


@pytest.fixture
def diff(shell, versions):
    shell(f"load {versions / 'base'}")
    return lambda other, words="", status=1: shell(f"diff {versions / other} {words} --json", status=status).json


def test_another_export_is_the_same(diff, shell):
    assert diff("again", status=0)["compared"] == ["structure", "weights"]
    found = diff("again", "x=[[1,2]]", 0)  # though it draws random numbers and counts its calls
    assert found["same"] and found["tolerance"] == 0 and found["first_divergence"] is None
    assert shell("show calls --json").json["value"]["values"] == 0


def test_a_weight(diff):
    found = diff("weight", "x=[[1,2]]")
    assert (found["nodes"], found["signatures"], found["variables"]) == ([], [], 4)
    (weight,) = found["weights"]
    assert [weight[key] for key in ("name", "count", "max_abs", "max_rel", "index")] == ["second/w", 1, 0.5, 0.25, [0]]
    first = found["first_divergence"]
    assert (first["name"], first["op"], first["max_abs"], first["index"]) == ("second", "Mul", 0.5, [0, 0])
    assert first["tensor"].endswith("/second:0")


def test_the_live_variables_are_compared(diff, shell):
    shell("assign second/w [2.5,3]")
    assert diff("weight", "x=[[1,2]]", 0)["same"]


def test_attributes_ops_and_loop_bodies(diff):
    found = diff("attr", "--only structure")
    assert found["nodes"] == [
        {"change": "attr", "name": "leaky", "op": "LeakyRelu", "attr": "alpha", "a": 0.25, "b": 0.5}
    ]
    found = diff("op")
    assert [(each["change"], each["a"], each["b"]) for each in found["nodes"]] == [("op", "Tanh", "Sin")]
    assert found["first_divergence"]["name"] == "cond/last"
    found = diff("body")
    (change,) = found["nodes"]
    assert change["name"].startswith("spin/body/") and (change["a"]["values"], change["b"]["values"]) == (0.5, 0.25)
    assert (found["first_divergence"]["op"], found["first_divergence"]["iteration"]) == ("Mul", [0])


def test_renumbered_layers_are_paired(diff):
    found = diff("renamed")
    assert found["nodes"] == [] and found["renamed"]
    assert [(each["name"], each["other_name"]) for each in found["weights"]] == [("second/w", "second_7/w")]
    assert found["first_divergence"]["other_tensor"].endswith("/second_7:0")


def test_signatures_and_assets(diff):
    found = diff("signature")
    changes = [(each["change"], each.get("input") or each["output"]) for each in found["signatures"]]
    assert changes == [("changed", "x"), ("removed", "y"), ("added", "z")]
    assert found["assets"] == [{"change": "changed", "name": "words.txt"}] and found["outputs"]["y"]["same"]


def test_errors_agree_with_tensorflow_and_the_tolerance_passes(tf, shell, demo, tmp_path):
    image = np.random.default_rng(0).random((1, 32, 32, 3), "float32")
    np.save(tmp_path / "image.npy", image)
    models = [tf.saved_model.load(str(demo / name)) for name in ("cnn", "cnn-v2")]
    a, b = (model.classify(image)["scores"].numpy().astype("float64") for model in models)
    line = f"diff {demo / 'cnn-v2'} image=@image.npy --only outputs"
    found = shell(f"load {demo / 'cnn'}; {line} --json", status=1).json
    assert found["outputs"]["scores"]["max_abs"] == pytest.approx(np.abs(a - b).max(), rel=1e-2)
    assert found["outputs"]["scores"]["max_rel"] == pytest.approx((np.abs(a - b) / a).max(), rel=1e-2)
    assert found["first_divergence"]["name"] == "dense/matmul"
    advice = shell(line, status=1).out.partition("outputs agree with ")[2].splitlines()[0]
    shell(f"{line} {advice}")
    shell(f"{line} --rtol {found['tolerance'] * 0.99} --atol {found['tolerance'] * 0.99}", status=1)


def test_other_library_and_checkpoint(tfsh, shell, versions):
    result = tfsh("diff", versions / "base", "--other-lib", find_library(None), "x=[[1,2]]", "--json")
    assert result.json["outputs"]["y"]["same"] and "generated" not in result.err
    shell(f"load {versions / 'base'}; assign calls 5; diff --other-lib {find_library(None)}; reset")
    result = shell(f"diff --other-checkpoint {versions / 'weight'} --only weights --json", status=1)
    assert [each["name"] for each in result.json["weights"]] == ["second/w"]
    assert "no libtensorflow" in shell("diff --other-lib nowhere", status=3).err


def test_checkpoints(shell, versions):
    a, b = (versions / name / "variables/variables" for name in ("base", "renamed"))
    changes = shell(f"load {a}; diff {b} --json", status=1).json["weights"]
    assert {each["name"] for each in changes if each["change"] == "added"} == {
        "first_7/w",
        "first_7/total",
        "second_7/w",
    }


def _chain(tf, path, length, weights=(1.0, 2.0), extra=False):
    graph = tf.compat.v1.GraphDef(versions={"producer": 1000})
    graph.node.add(name="x", op="Placeholder").attr["dtype"].type = 1
    constant = graph.node.add(name="w", op="Const")
    constant.attr["dtype"].type = 1
    constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(weights))
    graph.node.add(name="scaled", op="Mul", input=["x", "w"]).attr["T"].type = 1
    for name in [*["extra"] * extra, *(f"n{at}" for at in range(length))]:
        graph.node.add(name=name, op="Neg", input=[graph.node[-1].name]).attr["T"].type = 1
    path.write_bytes(graph.SerializeToString())


def test_frozen_graphs(tf, shell, tmp_path):
    _chain(tf, tmp_path / "a.pb", 2)
    _chain(tf, tmp_path / "b.pb", 2, (1.0, 4.0), extra=True)
    found = shell("load a.pb; diff b.pb x=[1,1] --json", status=1).json
    assert [(each["change"], each["name"]) for each in found["nodes"]] == [("inputs", "n0"), ("added", "extra")]
    assert [(each["name"], each["max_abs"]) for each in found["weights"]] == [("w", 2)]
    assert (found["first_divergence"]["tensor"], found["outputs"]["n1"]["max_abs"]) == ("scaled:0", 6)


def test_control_edges_and_devices(shell, tmp_path):
    nodes = 'node { name: "a" op: "NoOp" } node { name: "b" op: "NoOp" } node { name: "c" op: "NoOp" %s }'
    (tmp_path / "a.pbtxt").write_text(nodes % 'input: ["^a", "^b"]')
    (tmp_path / "b.pbtxt").write_text(nodes % 'input: ["^b", "^a"]')
    (tmp_path / "c.pbtxt").write_text(nodes % 'input: "^b" device: "/cpu:0"')
    found = shell("load a.pbtxt; diff b.pbtxt; diff c.pbtxt --only structure --json", status=1).json
    assert [(each["a"], each["b"]) for each in found["nodes"]] == [(["^a", "^b"], ["^b"]), ("", "/cpu:0")]


def test_variables_against_their_frozen_values(shell, demo):
    shell(f"load {demo / 'cnn-v2'}; export frozen.pb --freeze; diff frozen.pb --only weights,outputs")
    for first, second in ((demo / "cnn", "frozen.pb"), ("frozen.pb", demo / "cnn")):
        found = shell(f"load {first}; diff {second} --only weights --json", status=1).json
        assert ([each["name"] for each in found["weights"]], found["variables"]) == (["dense/kernel"], 6)


def test_a_long_chain_needs_no_recursion(tf, shell, tmp_path):
    _chain(tf, tmp_path / "a.pb", 3000)
    shutil.copy(tmp_path / "a.pb", tmp_path / "b.pb")
    shell("load a.pb; diff b.pb")
    assert len(shell("tree n2999 --all --json").json["tree"]) == 3003


def test_function_libraries(shell, demo, tmp_path):
    text = (demo / "library.pbtxt").read_text()
    (tmp_path / "other.pbtxt").write_text(text.replace('op: "Mul"', 'op: "Maximum"'))
    found = shell(f"load {demo / 'library.pbtxt'}; diff other.pbtxt --json", status=1).json
    assert {(each["a"], each["b"]) for each in found["nodes"]} == {("Mul", "Maximum")}


def test_mistakes(shell, demo):
    shell(f"load {demo / 'cnn'}")
    assert "something to compare with" in shell("diff", status=2).err
    assert "no such file" in shell("diff absent", status=2).err
    assert "nearest: weights" in shell(f"diff {demo / 'log'} --only weight", status=2).err
    assert f"in {demo / 'log'}: " in shell(f"diff {demo / 'log'} image=ones", status=2).err
    assert "outputs were not compared" in shell(f"diff {demo / 'log'}", status=1).err


@pytest.fixture(scope="module")
def decoders(tf, tmp_path_factory):
    """A loop with two results. `biased` has one more addition, before the others, which matters from iteration 2."""
    folder = tmp_path_factory.mktemp("decoders")

    def export(name):
        def body(i, total, count):
            step = tf.cast(i, tf.float32)
            if name == "biased":
                step = step + tf.cast(i >= 2, tf.float32)
            return i + 1, total + tf.negative(step, name="step"), count + 2

        def serve(n, start):
            _, total, count = tf.while_loop(lambda i, *_: i < n, body, (0, start, n * 3))
            return {"a": total, "b": count}

        specs = [tf.TensorSpec([], tf.int32, "n"), tf.TensorSpec([], tf.float32, "start")]
        tf.saved_model.save(tf.Module(), str(folder / name), tf.function(serve, input_signature=specs, autograph=False))

    export("plain")
    export("biased")
    return folder


def test_a_loop_diverges_inside_and_not_at_a_namesake_or_an_overwritten_value(decoders, shell):
    def first(words):
        return shell(f"diff {decoders}/biased start=0 {words} --json", status=1).json["first_divergence"]

    shell(f"load {decoders}/plain")
    assert first("n=2") is None
    assert (first("n=4")["name"], first("n=4")["iteration"]) == ("while/step", [2])
    assert first("n=4 step@2=0")["iteration"] == [3]


def test_layers_name_each_tensor_once(diff):
    tensors = [each["tensor"] for each in diff("body", "x=[[1,2]] --layers")["layers"]]
    assert len(set(tensors)) == len(tensors) > 5


def test_outputs_that_are_left_out_are_named(tf, shell, tmp_path):
    for file, last in (("a.pb", tf.exp), ("b.pb", tf.sin)):
        with frozen(tf, tmp_path / file):
            last(tf.negative(tf.compat.v1.placeholder(tf.float32, [2], name="x")), name="y")
            tf.negative(tf.compat.v1.placeholder(tf.float32, [], name="other"), name="aside")
            tf.negative(1.0, name="stray")
    shell("load a.pb")
    compared = shell("diff b.pb --only outputs --json", status=1)
    assert list(compared.json["outputs"]) == ["y", "stray"] and "not compared: aside" in compared.err
    assert "Exp" in shell("summary").out
    assert "not computed because feeds are missing: y, aside" in shell("run").err
    assert "generated x" in shell("nan").err
    assert "does not fetch y, aside" in shell("snippet").err
    assert not shell("run x=ones").err


def test_layers_of_a_graph_whose_tensors_are_fetched_in_stacks(tf, shell, tmp_path):
    """Vectors and matrices of one size alternate, and the second model is wrong from the middle on."""
    for file, wrong_step in (("a.pb", None), ("b.pb", 600)):
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, None, "x")
            for step in range(1100):
                x = tf.add(x, 1.0 + (step == wrong_step), name=f"add{step}")
                x = tf.reshape(x, [1, 2] if step % 2 else [2], name=f"reshape{step}")
        (tmp_path / file).write_bytes(graph.as_graph_def().SerializeToString())
    result = shell("load a.pb; diff b.pb x=[0,5] --layers --json", status=1).json
    layers = {layer["name"]: (layer["shape"], layer["max_abs"], layer["max_rel"]) for layer in result["layers"]}
    assert len(layers) == 2200 and result["first_divergence"]["name"] == "add600"
    assert layers["reshape599"] == ([1, 2], 0, 0)
    assert layers["reshape700"] == ([2], 1, 1 / 701) and layers["reshape701"] == ([1, 2], 1, 1 / 702)
