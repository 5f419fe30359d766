"""The overlays, and the files for Model Explorer that carry them."""

import json

import pytest
from graphs import frozen

EXPORT = "export g.json --format model-explorer --force"


def node_data(folder, kind):
    """By the last two parts of a node's path."""
    (data,) = json.loads((folder / f"g.{kind}.json").read_text()).values()
    return {"/".join(path.split("/")[-2:]): result for path, result in data["results"].items()}


def nodes_of(folder):
    (graph,) = json.loads((folder / "g.json").read_text())["graphs"]
    return {node["id"]: node for node in graph["nodes"]}


def test_the_published_format(shell, demo, tmp_path):
    saved = shell(f"load {demo}/cnn; {EXPORT} image=zeros(2,32,32,3) --overlay time --json").json["saved"]
    collection, nodes = json.loads((tmp_path / "g.json").read_text()), nodes_of(tmp_path)
    assert (set(collection), set(collection["graphs"][0])) == ({"label", "graphs"}, {"id", "nodes"})
    for node in nodes.values():
        assert set(node) == {"id", "label", "namespace", "attrs", "incomingEdges", "outputsMetadata"}
        assert all(set(pair) == {"key", "value"} and isinstance(pair["value"], str) for pair in node["attrs"])
        for edge in node["incomingEdges"]:
            assert edge["sourceNodeOutputId"] in [each["id"] for each in nodes[edge["sourceNodeId"]]["outputsMetadata"]]
    (conv,) = (node for path, node in nodes.items() if path.endswith("conv1/Conv2D"))
    assert (conv["label"], conv["namespace"]) == ("Conv2D", "conv1")
    assert [edge["sourceNodeId"] for edge in conv["incomingEdges"]] == ["serving_default_image", "conv1/kernel"]
    assert conv["outputsMetadata"][0]["attrs"] == [{"key": "tensor_shape", "value": "float32[2,32,32,8]"}]
    assert len(saved) == 4
    for path in saved[1:]:
        with open(path) as file:
            assert set(json.load(file)[collection["graphs"][0]["id"]]["results"]) <= set(nodes)
    assert sum(each["value"] for each in node_data(tmp_path, "parameters").values()) == 5492
    assert node_data(tmp_path, "macs")["conv1/Conv2D"] == {"value": 2 * 32 * 32 * 8 * 27}
    assert node_data(tmp_path, "time")["conv1/Relu"]["value"] > 0


def test_ranges_and_nan_over_a_loop(shell, tf, tmp_path):
    def body(at, x):
        return at + 1, tf.subtract(tf.sqrt(x, name="root"), 1.5, name="less")

    with frozen(tf, tmp_path / "g.pb"):
        x = tf.compat.v1.placeholder(tf.float32, [2], name="x")
        tf.negative(tf.while_loop(lambda at, _: at < 3, body, (0, x), name="loop")[1], name="y")
    shell(f"load g.pb; {EXPORT} --fetches y x=[4,10000] --overlay range")
    ranges, nodes = node_data(tmp_path, "range"), nodes_of(tmp_path)
    assert (ranges["x"], ranges["body/root"]["value"]) == ({"value": 10000}, 100)
    assert "bgColor" in ranges["body/root"] and "bgColor" in ranges["y"]
    (root,) = (node for path, node in nodes.items() if path.endswith("/root"))
    assert {"key": "largest magnitude", "value": "100: 1 NaN, 0.707 to 100"} in root["attrs"]
    (after,) = nodes["y"]["incomingEdges"]
    assert any("/less" in edge["sourceNodeId"] for edge in nodes[after["sourceNodeId"]]["incomingEdges"])


def test_the_culprit_comes_first(shell, tf, tmp_path):
    from tfsh._runtime.client import Client
    from tfsh._tasks.overlays import overlay
    from tfsh._tasks.request import RunRequest

    with frozen(tf, tmp_path / "g.pb"):
        x = tf.compat.v1.placeholder(tf.float32, [2], name="x")
        masked = tf.exp(tf.add(x, tf.constant(float("-inf"), name="mask"), name="masked"))
        tf.sqrt(masked - 1, name="y")
    shell("load g.pb")
    bad = overlay(Client(shell.workspace), "range", RunRequest()).bad
    assert bad[0] == "y" and set(bad) == {"y", "mask", "masked"}


def test_errors_against_another_model(shell, demo, tmp_path):
    shell(f"load {demo}/cnn; {EXPORT} image=ones --other {demo}/cnn-v2")
    errors, first = (
        node_data(tmp_path, "diff"),
        shell(f"diff {demo}/cnn-v2 image=ones --json", 1).json["first_divergence"],
    )
    assert errors["conv1/Relu"] == {"value": 0}
    assert errors[first["name"]]["value"] == first["max_abs"] and "bgColor" in errors[first["name"]]


def test_findings_inside_a_function(shell, tf, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([2])], autograph=False)
    def serve(x):
        return tf.raw_ops.PyFunc(input=[x], token="gone", Tout=[tf.float32], name="python")[0] + 1

    tf.saved_model.save(tf.Module(), str(tmp_path / "m"), serve)
    shell(f"load m; {EXPORT} --overlay check")
    ((path, result),) = node_data(tmp_path, "check").items()
    assert path.endswith("/python") and result["value"] == "problem"


def test_an_overlay_does_not_wait_for_a_queue(shell, demo):
    assert (
        "would take elements" in shell(f"load {demo}/pipeline.pbtxt; {EXPORT} --overlay range --timeout 60", None).err
    )
    assert shell(f"{EXPORT} --json").json["nodes"] > 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{EXPORT} --overlay diff", "--other"),
        (f"{EXPORT} --freeze", "--freeze does not apply"),
        ("export g.pb --overlay time", "--overlay does not apply"),
        ("export g.json", "model-explorer"),
        ("export old.json --format model-explorer", "old.macs.json"),
    ],
)
def test_mistakes_write_nothing(shell, demo, tmp_path, line, message):
    (tmp_path / "old.macs.json").write_text("mine")
    assert message in shell(f"load {demo}/cnn; {line}", 2).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
