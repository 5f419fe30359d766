"""The smallest forms of faults that random models showed."""

from graphs import frozen


def test_a_branch_that_adds_its_argument_to_itself(shell, tf, tmp_path):
    """The optimiser makes 2 * x of it, and ties the 2 to the wrong output if x comes straight from a Switch."""
    with frozen(tf, tmp_path / "twice.pb"):
        x = tf.compat.v1.placeholder(tf.float32, [], "x")
        tf.identity(tf.cond(x > 0, lambda: tf.add(x, x, "Twice"), lambda: -x), "y")
    assert shell("load twice.pb; run y Twice x=3 --json").outputs == {"y": 6, "Twice": 6}
    assert shell("grad y --wrt x x=3 --json").outputs == {"x": 2}
    assert shell("grad y --wrt x x=3 --forward --json").outputs == {"y": 2}
    shell("nan y x=3")
