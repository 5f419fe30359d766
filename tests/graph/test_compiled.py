"""Looking inside a jit_compile function leaves its results as they are. The compiled call in Python is the oracle."""

import numpy as np
import pytest


@pytest.fixture(scope="module")
def model(tf, tmp_path_factory):
    """The module, and the folder of its SavedModel. Most of its functions give other results if not compiled."""
    module = tf.Module()
    module.count, module.w = tf.Variable(0.0, name="count"), tf.Variable([2.0], name="w")

    def compiled(function):
        return tf.function(function, jit_compile=True, autograph=False)

    def saturated(x):
        return tf.cast(tf.cast(x, tf.int8, name="small"), tf.float32, name="wide")

    def casting(x):
        before = tf.add(x, 0.5, name="before")
        return tf.add(compiled(lambda each: tf.function(saturated)(each) * module.w)(before), 1.0, name="after")

    def counting(x):
        return saturated(x) + tf.identity(module.count.assign_add(1.0), name="seen")

    def indexing(x):
        return tf.gather(tf.constant([1.0, 2.0]), tf.cast(x, tf.int32, name="index"), name="taken")

    def drawing(x):
        tf.debugging.assert_greater(x, 0.0)
        noise = tf.random.stateless_normal([1], tf.cast(tf.concat([x, x], 0), tf.int32), name="noise")
        return x + tf.math.top_k(noise, 1, name="top").values

    def branching(x):
        first = tf.multiply(x, 1.0, name="first")
        return tf.cond(x[0] > 0, lambda: saturated(first), lambda: tf.negative(first, name="flipped"))

    def looping(step):
        return lambda x: tf.while_loop(lambda at, _: at < 2, lambda at, y: (at + 1, step(y) + 100), (0, x))[1]

    functions = {
        "casting": casting,
        "counting": compiled(counting),
        "indexing": compiled(indexing),
        "drawing": compiled(drawing),
        "branching": compiled(branching),
        "looping": compiled(looping(saturated)),
        "counting_loop": compiled(looping(counting)),
        "scaling_taken": compiled(lambda x: x * indexing(x)),
        "scaling_saturated": compiled(lambda x: x * saturated(x)),
        "indexing_loop": compiled(looping(indexing)),
        "in_a_loop": looping(compiled(saturated)),
    }

    def signature(function):
        serve = tf.function(lambda x: {"y": function(x)}, autograph=False)
        return serve.get_concrete_function(tf.TensorSpec([1], tf.float32, name="x"))

    module.signatures_by_key = {key: signature(each) for key, each in functions.items()}
    tf.saved_model.save(module, folder := str(tmp_path_factory.mktemp("compiled")), module.signatures_by_key)
    return module, folder


@pytest.fixture
def on(shell, model):
    shell(f"load {model[1]}")
    return lambda signature, line, **options: shell(f"{line} --sig {signature} --json", **options)


@pytest.mark.parametrize("fetch", ["'*'", "inner"])
@pytest.mark.parametrize(
    ("signature", "inner"),
    [
        ("casting", "small"),
        ("casting", "before"),
        ("casting", "after"),
        ("indexing", "index"),
        ("drawing", "top:1"),
        ("in_a_loop", "small"),
        ("branching", "first"),
    ],
)
def test_the_output_is_that_of_the_compiled_run(on, model, tf, signature, inner, fetch):
    expected = model[0].signatures_by_key[signature](tf.constant([300.0]))["y"].numpy()
    result = on(signature, f"run y {inner if fetch == 'inner' else fetch} x=[300]")
    np.testing.assert_allclose(result.outputs["y"], expected, rtol=1e-6)
    assert "copy" not in result.err


def test_inner_values_are_the_compiled_ones(on):
    assert on("casting", "run small x=[300]").outputs == {"small": [127]}
    assert on("in_a_loop", "run small x=[100]").outputs == {"small": [[100], [127]]}
    assert on("branching", "run y first x=[300]").outputs == {"y": [127], "first": [300]}


def test_effects_happen_once(on):
    assert on("counting", "run y seen small x=[300]").outputs == {"y": [128], "seen": 1, "small": [127]}
    assert on("counting", "run small x=[300]").outputs == {"small": [127]}
    assert on("counting", "run x=[300]").outputs == {"y": [130]}


def test_what_follows_a_feed_is_compiled(on):
    assert on("casting", "run y before=[300]").outputs == {"y": [255]}
    assert on("casting", "run y small=[5]").outputs == {"y": [11]}
    assert on("indexing", "run y index=[9]").outputs == {"y": [2]}
    assert on("branching", "run y x=[1] first=[300]").outputs == {"y": [127]}


@pytest.mark.parametrize(("signature", "small", "y"), [("branching", [3], [3]), ("looping", [[3], [103]], [203])])
def test_values_in_compiled_control_flow_come_from_a_checked_copy(on, signature, small, y):
    result = on(signature, "run y small x=[3]")
    assert result.outputs == {"y": y, "small": small}
    assert "non-XLA copy" in result.err
    for fetches in ("y small", "small"):
        assert "gives other results" in on(signature, f"run {fetches} x=[300]", status=3).err


@pytest.mark.parametrize(
    ("signature", "line", "cause"),
    [
        ("counting_loop", "run small x=[1]", "cannot repeat its AssignAddVariableOp"),
        ("looping", "run y small@0=[1] x=[1]", "cannot be fed"),
        ("in_a_loop", "run y small@0=[1] x=[1]", "cannot be fed"),
        ("branching", "run y small=[1] x=[1]", "cannot be fed"),
        ("branching", "run small first=[1] x=[1]", "cannot be fed"),
        ("casting", "debug start small x=[1]", "runs as one op"),
    ],
)
def test_what_cannot_be_right_is_refused(on, signature, line, cause):
    assert cause in on(signature, line, status=2).err


@pytest.mark.parametrize(
    ("signature", "y"), [("casting", 255), ("counting", 128), ("indexing", 2), ("looping", 227), ("in_a_loop", 227)]
)
def test_the_debugger_runs_a_compiled_function_as_one_op(on, shell, signature, y):
    assert "jit_compile" in on(signature, "debug start x=[300]").err
    assert "runs as one op" in shell(f"debug print {'index' if y == 2 else 'small'}", status=2).err
    assert shell("debug continue --json").outputs == {"y": [y]}


def test_an_uncompiled_copy_that_fails_is_not_blamed_on_the_model(on, model):
    assert on("scaling_taken", "run x=[7]").outputs == {"y": [14]}
    for line in (f"diff {model[1]} x=[7] --layers", "grad y --wrt x x=[7]"):
        error = on("scaling_taken", line, status=3).err
        assert "not the model itself" in error and "without jit_compile" in error
    assert "not the model itself" in on("indexing_loop", "run taken x=[7]", status=3).err


def test_a_gradient_is_that_of_the_compiled_result_or_is_refused(on):
    assert on("scaling_taken", "grad y --wrt x x=[1]").outputs == {"x": [2]}
    assert "gradient would be wrong" in on("scaling_saturated", "grad y --wrt x x=[300]", status=2).err
