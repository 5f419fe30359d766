"""`check` names `--repair` where it works, and TensorFlow's Python API runs what that writes."""

import os

import numpy as np
import pytest
from exported import call, meta_of, ops_of, read, run_graph, serve, write

from tfsh._library.process import wheel_library

IMAGE = np.random.default_rng(0).random((2, 4, 6, 6), "float32")
KERNEL = np.random.default_rng(1).random((3, 2, 4, 4), "float32")


def layers(tf, x, layout):
    """Ops with a layout, none of them symmetrical in height and width."""

    def axes(height, width, others=1):
        return [others, others, height, width] if layout == "NCHW" else [others, height, width, others]

    form = {"data_format": layout}
    deep = {"data_format": layout.replace("H", "DH")}
    sizes = [2, 4, 12, 6] if layout == "NCHW" else [2, 12, 6, 4]
    depth = layout.index("H")
    return {
        "conv": tf.nn.conv2d(x, KERNEL, axes(2, 1), axes([1, 0], [2, 1], [0, 0]), **form),
        "dilated": tf.raw_ops.Conv2D(
            input=x, filter=KERNEL, strides=[1] * 4, padding="SAME", dilations=axes(2, 1), **form
        ),
        "depthwise": tf.nn.depthwise_conv2d(x, KERNEL, [1] * 4, "VALID", **form),
        "transposed": tf.nn.conv2d_transpose(x, KERNEL, sizes, axes(2, 1), **form),
        "max": tf.nn.max_pool2d(x, axes(2, 3), axes(1, 2), "VALID", **form),
        "max_v2": tf.raw_ops.MaxPoolV2(input=x, ksize=axes(2, 3), strides=axes(1, 2), padding="VALID", **form),
        "mean": tf.nn.avg_pool2d(x, axes(2, 3), axes(1, 2), "SAME", **form),
        "shuffled": tf.nn.depth_to_space(x, 2, **form),
        "volume": tf.squeeze(tf.nn.conv3d(tf.expand_dims(x, depth), KERNEL[None], [1] * 5, "SAME", **deep), depth),
    }


@pytest.fixture(scope="module")
def channels_first(tf):
    """What `layers` should give."""
    results = layers(tf, IMAGE.transpose(0, 2, 3, 1), "NHWC")
    return {name: value.numpy().transpose(0, 3, 1, 2) for name, value in results.items()}


def promised(document):
    """The kinds of finding whose fix names --repair, and the others."""
    found = [each for each in document["problems"] + document["warnings"] if each["kind"] != "newer-producer"]
    return [{each["kind"] for each in found if ("--repair" in each["fix"]) == named} for named in (True, False)]


def test_every_fault_of_an_old_graph_is_mended_at_once(tf, shell, tmp_path, channels_first):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        for name, result in layers(tf, v1.placeholder(tf.float32, IMAGE.shape, name="image"), "NCHW").items():
            tf.identity(result, name=name)
        x = v1.placeholder(tf.float32, [2], name="x")
        mean = v1.Variable([1.0, 2.0], name="average", use_resource=False)
        with tf.control_dependencies([v1.assign_sub(mean, x)]):
            tf.subtract(x, [1.0, 2.0], name="centred")
        with tf.device("/device:GPU:3"):
            tf.negative(x, name="pinned")
        tf.square(x, name="stale")
        tf.abs(v1.placeholder(tf.float32, name="argument"), name="size")
    graph_def = graph.as_graph_def()
    nodes = {node.name: node for node in graph_def.node}
    nodes["average"].CopyFrom(nodes["average/initial_value"])
    nodes["average"].name = "average"
    nodes["stale"].attr["_output_shapes"].list.shape.add().dim.add(size=7)
    nodes["argument"].op = "_Arg"
    nodes["argument"].ClearField("attr")
    nodes["argument"].attr["T"].type, nodes["argument"].attr["index"].i = 1, 0
    graph_def.node.add(name="log", op="Custom", input=["x"])
    write(graph_def, tmp_path / "old.pb")

    wanted = [*channels_first, "centred", "pinned", "stale", "size"]
    kinds = {"channels-first", "frozen-variable", "device-pin", "function-argument", "unknown-op"}
    assert promised(shell(f"load old.pb; check {' '.join(wanted)} --json", status=1).json)[0] >= kinds - {"unknown-op"}
    reply = shell(f"export new.pb --repair --fetches {','.join(wanted)} --json").json
    assert {change["kind"] for change in reply["changes"]} == kinds | {"stale-shapes"}
    assert (reply["check"]["problems"], reply["compared"][0]["same"]) == ([], None)
    feeds = {"image:0": IMAGE, "x:0": [5, 5], "argument:0": -3}
    got = run_graph(tf, tmp_path / "new.pb", {name: f"{name}:0" for name in wanted}, feeds)
    for name, value in {**channels_first, "centred": [4, 3], "pinned": [-5, -5], "stale": [25, 25], "size": 3}.items():
        np.testing.assert_allclose(got[name], value, rtol=1e-5, err_msg=name)
    assert read(tf, tmp_path / "old.pb") == graph_def


def test_a_saved_model_is_mended_inside_its_functions(tf, shell, tmp_path, channels_first):
    module = tf.Module()
    module.gain = tf.Variable(2.0)
    module.debug = tf.function(lambda x: tf.py_function(abs, [x], tf.float32), input_signature=[tf.TensorSpec([])])
    scale = tf.function(lambda x: {"y": x * module.gain}).get_concrete_function(tf.TensorSpec([], name="x"))
    image = tf.function(lambda x: layers(tf, x, "NCHW")).get_concrete_function(tf.TensorSpec(IMAGE.shape, name="x"))
    tf.saved_model.save(module, str(tmp_path / "old"), {"image": image, "scale": scale})
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    # As a newer TensorFlow would write it, whose Mul has one more attribute.
    meta = meta_of(tmp_path / "old")
    declared = next(op for op in meta.meta_info_def.stripped_op_list.op if op.name == "Mul")
    declared.attr.add(name="exact", type="bool").default_value.b = False
    for node in (node for each in meta.graph_def.library.function for node in each.node_def if node.op == "Mul"):
        node.attr["exact"].b = False
    write(SavedModel(saved_model_schema_version=1, meta_graphs=[meta]), tmp_path / "old/saved_model.pb")

    kinds = {"channels-first", "unknown-attribute", "python-callback"}
    assert promised(shell("load old; check --json", status=1).json) == [kinds, set()]
    assert "never writes over" in shell("export old/ --repair --force", status=2).err
    reply = shell("export new/ --repair --json").json
    assert {change["kind"] for change in reply["changes"]} == kinds
    assert promised(reply["check"]) == [set(), set()]
    assert {each["signature"]: each["same"] for each in reply["compared"]} == {"image": None, "scale": True}
    for run in (call, serve):
        assert run(tf, tmp_path / "new", "scale", x=3.0)["y"] == 6
        for name, value in run(tf, tmp_path / "new", "image", x=IMAGE).items():
            np.testing.assert_allclose(value, channels_first[name], rtol=1e-5, err_msg=name)


def test_what_cannot_be_mended_is_not_promised_and_is_listed(tf, shell, tmp_path):
    with tf.Graph().as_default() as graph, tf.device("/job:worker"):
        tf.negative(tf.compat.v1.placeholder(tf.float32, name="x"), name="y")
    graph_def = graph.as_graph_def()
    graph_def.node[1].attr["exact"].b = True
    graph_def.node.add(name="z", op="Custom", input=["y"])
    write(graph_def, tmp_path / "old.pb")
    left = {"unknown-op", "unknown-attribute"}
    assert promised(shell("load old.pb; check --json", status=1).json) == [{"device-pin"}, left]
    said = shell("export new.pb --repair", status=1).out
    assert "unpinned 2 nodes" in said and "no op Custom" in said and "2 problems left" in said
    assert "never writes over" in shell("export old.pb --repair --force", status=2).err


def test_the_twin_variables_of_keras_are_joined(tf, shell, tmp_path):
    module = tf.Module()
    module.net = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(3, bias_initializer="ones")])
    module.call = tf.function(lambda x: {"y": module.net(x)}, input_signature=[tf.TensorSpec([None, 2], name="x")])
    tf.saved_model.save(module, str(tmp_path / "old"), module.call)
    assert promised(shell("load old; check --json", status=1).json) == [{"twin-variable"}, set()]
    assert "export FOLDER/ --repair" in shell("run x=[[1,2]]", status=3).err
    assert "export FOLDER/ --repair" in shell("export new.pb --freeze", status=2).err
    assert "restored copies of 2 variables" in shell("export new/ --repair").out
    for run in (call, serve):
        np.testing.assert_allclose(run(tf, tmp_path / "new", x=[[1.0, 2]])["y"], module.call([[1.0, 2]])["y"], 1e-6)


@pytest.mark.parametrize("more", ["", "--freeze"])
def test_both_sides_are_compared_on_one_draw_of_initial_values(tf, shell, tmp_path, more):
    with tf.Graph().as_default() as graph:
        weights = tf.compat.v1.Variable(tf.random.uniform([3]), name="w")
        with tf.device("/device:GPU:0"):
            tf.multiply(tf.compat.v1.placeholder(tf.float32, [3], name="x"), weights, name="y")
    (tmp_path / "old.pb").write_bytes(graph.as_graph_def().SerializeToString())
    reply = shell(f"load old.pb --init; export new.pb --repair {more} --json").json
    assert [(each["same"], each["max_abs"]) for each in reply["compared"]] == [(True, 0)]


def test_a_graph_that_waits_for_a_queue_is_not_run(shell, demo):
    reply = shell(f"load {demo}/pipeline.pbtxt; export new.pb --repair --json").json
    assert "needs-queue" in promised(reply["check"])[1]
    assert [(each["same"], "was not run" in each["reason"]) for each in reply["compared"]] == [(None, True)]


def test_an_old_freeze_of_a_training_switch(tf, shell, tmp_path):
    """Batch normalisation as TF1 froze it: RefSwitch and AssignSub on what have become constants."""
    v1, rows = tf.compat.v1, np.array([[1, 2], [5, 8]], "float32")
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            x, training = v1.placeholder(tf.float32, [None, 2], "x"), v1.placeholder(tf.bool, [], "training")
            average = v1.Variable([1.0, 2.0], name="average", use_resource=False)

            def updated():
                with tf.control_dependencies([v1.assign_sub(average, [0.5, 0.5])]):
                    return tf.reduce_mean(x, 0)

            y = tf.subtract(x, v1.cond(training, updated, lambda: tf.identity(average)), "y")
            session.run(average.initializer)
            expected = {on: session.run(y, {x: rows, training: on}) for on in (False, True)}
    finally:
        v1.enable_control_flow_v2()
    frozen = graph.as_graph_def()
    nodes = {node.name: node for node in frozen.node}
    nodes["average"].CopyFrom(nodes["average/initial_value"])
    nodes["average"].name = "average"
    frozen.node.remove(nodes["average/Assign"])
    write(frozen, tmp_path / "old.pb")
    assert promised(shell("load old.pb; check --json", status=1).json) == [{"frozen-variable"}, set()]
    shell("export new.pb --repair; export fixed.pb --repair training=false")
    for on, value in expected.items():
        assert (run_graph(tf, tmp_path / "new.pb", "y:0", {"x:0": rows, "training:0": on}) == value).all()
    assert (run_graph(tf, tmp_path / "fixed.pb", "y:0", {"x:0": rows}) == expected[False]).all()
    assert not {"Switch", "Merge"} & ops_of(read(tf, tmp_path / "fixed.pb"))


@pytest.mark.skipif("TFSH_LIB" not in os.environ, reason="needs libtensorflow 2.19, as in make test-libraries")
def test_a_module_that_is_too_new_is_lowered(tfsh, demo):
    feed = "x=[[1,2],[3,-1]]"
    expected = tfsh("run", demo / "jax", feed, "--lib", wheel_library(), "--json").array("scores")
    problems = tfsh("check", demo / "jax", "--json", status=1).json["problems"]
    assert "module-too-new" in [problem["kind"] for problem in problems]
    tfsh("export", demo / "jax", "lowered/", "--repair")
    np.testing.assert_allclose(tfsh("run", "lowered", feed, "--json").array("scores"), expected, rtol=1e-5)
