"""What the gates decide by themselves, in the worker: whether a value meets a condition, or holds a NaN."""

import pytest


@pytest.fixture(scope="module")
def model(tf, tmp_path_factory):
    """A loop that takes the root of x, then of x - 1, and so on."""

    def roots(x):
        def lower(at, value, _):
            return at + 1, value - 1.0, tf.sqrt(value, name="root")

        return {"y": tf.while_loop(lambda at, *_: at < 9, lower, (0, x, x))[2]}

    folder = tmp_path_factory.mktemp("gates")
    tf.saved_model.save(
        tf.Module(), str(folder), tf.function(roots).get_concrete_function(tf.TensorSpec([2], name="x"))
    )
    return folder


@pytest.fixture
def debug(shell, model):
    shell(f"load {model}; debug delete")
    return shell


def pause(result):
    paused = result.json["paused"]
    return paused["name"].rpartition("/")[2], paused["iteration"]


def test_break_on_nan_names_the_op_and_its_inputs(debug):
    found = debug("debug start x=[9,2.5]; debug break --nan; debug continue --json")
    assert pause(found) == ("root", [3]) and found.json["paused"]["reason"] == "nan"
    (given_to_it,) = found.json["paused"]["inputs"]
    assert list(debug(f"debug print {given_to_it['name']} --json").outputs.values()) == [[6, -0.5]]


def test_a_nan_that_is_fed_pauses_at_an_op_of_the_model(debug):
    found = debug("debug start x=[nan,1]; break --nan; continue --json").json["paused"]
    assert found["reason"] == "nan" and found["iteration"] == [0] and found["op"] != "Merge"
    assert "NaN" not in debug("debug set zeros").out.splitlines()[0]


@pytest.mark.parametrize(("condition", "at"), [("value == 2", 5), ("max < 2.5", 3), ("mean > 2.5", 1)])
def test_a_condition_sees_each_element_and_past_a_nan(debug, condition, at):
    """From iteration 1 on, the roots are those of 9 minus the iteration, and a NaN."""
    debug(f"debug start x=[9,0.5]; break root --if '{condition}'")
    assert pause(debug("continue --json")) == ("root", [at])
