"""Build one of the benchmarks' models: models.py NAME PATH"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def small(path):
    """A SavedModel: y = softmax(x @ w), with x of shape [?,4]."""
    module = tf.Module()
    module.w = tf.Variable(np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3))
    serve = tf.function(
        lambda x: {"y": tf.nn.softmax(x @ module.w)}, input_signature=[tf.TensorSpec([None, 4], name="x")]
    )
    tf.saved_model.save(module, path, serve)


def mobilenet(path):
    """MobileNetV2 with random weights, from image [?,224,224,3] to scores."""
    import keras

    keras.utils.set_random_seed(0)
    net = keras.applications.MobileNetV2(weights=None)
    archive = keras.export.ExportArchive()
    archive.track(net)
    spec = tf.TensorSpec([None, 224, 224, 3], name="image")
    archive.add_endpoint(
        "serving_default", lambda image: {"scores": net(image, training=False)}, input_signature=[spec]
    )
    archive.write_out(path)


def chain(nodes):
    """A frozen graph from x to y that is one long chain."""
    graph = v1.GraphDef(versions={"producer": 1000})
    graph.node.add(name="x", op="Placeholder").attr["dtype"].type = 1
    for at in range(1, nodes):
        name = "y" if at == nodes - 1 else f"block_{at // 1000}/layer_{at // 10 % 100}/op_{at % 10}"
        graph.node.add(name=name, op=("Tanh", "Neg", "Relu")[at % 3], input=[graph.node[-1].name]).attr["T"].type = 1
    return graph


def heavy(path):
    """A frozen graph of 500 MB."""
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 1000], name="x")
        for at in range(125):
            x = tf.matmul(x, np.full([1000, 1000], at, "float32") + np.eye(1000, dtype="float32"), name=f"layer_{at}")
    Path(path).write_bytes(graph.as_graph_def().SerializeToString())


BUILDERS = {
    "small": small,
    "mobilenet": mobilenet,
    "heavy.pb": heavy,
    "negate.pb": lambda path: Path(path).write_bytes(chain(2).SerializeToString()),
    "chain-20000.pb": lambda path: Path(path).write_bytes(chain(20_000).SerializeToString()),
    "chain-200000.pb": lambda path: Path(path).write_bytes(chain(200_000).SerializeToString()),
    "20mb.pbtxt": lambda path: Path(path).write_text(str(chain(130_000))),
}

if __name__ == "__main__":
    BUILDERS[sys.argv[1]](sys.argv[2])
