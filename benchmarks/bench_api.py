"""The cost of one small run from Python. Run as a script, it takes the measurement with the installed wheel."""

import json
import sys
import timeit

from harness import PYTHON, Row, in_turn, model, run

CALLS = 2000


def measure(path):
    import numpy as np
    import tensorflow as tf

    import tfsh

    x = np.ones((1, 4), "float32")
    with tfsh.open(path) as ours, tf.compat.v1.Session(graph=tf.Graph()) as theirs:
        signature = tf.compat.v1.saved_model.load(theirs, ["serve"], path).signature_def["serving_default"]
        feed, fetch = (
            theirs.graph.get_tensor_by_name(info.name) for info in (signature.inputs["x"], signature.outputs["y"])
        )
        return in_turn(
            lambda: timeit.timeit(lambda: ours.run("y", {"x": x}), number=CALLS) / CALLS,
            lambda: timeit.timeit(lambda: theirs.run(fetch, {feed: x}), number=CALLS) / CALLS,
        )


def rows():
    ours, theirs = json.loads(run(PYTHON, __file__, model("small")))
    yield Row("A small run through the Python API", ours, "`tf.compat.v1.Session.run`", theirs, 1)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
