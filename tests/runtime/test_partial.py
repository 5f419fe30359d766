"""Partial runs, and the session after one has failed."""

import pytest
from graphs import frozen
from helpers import EXAMPLES, wait_until

STEPS = f"load {EXAMPLES}/steps.pbtxt"
SETUP = "prun setup --feeds a,b,c --fetches sum,product"


@pytest.fixture(scope="module")
def stateful(tf, tmp_path_factory):
    path, v1 = tmp_path_factory.mktemp("partial") / "g.pb", tf.compat.v1
    with frozen(tf, path):
        count, old = tf.Variable(0, name="count"), v1.Variable("first", name="old", use_resource=False)
        tf.Variable(0.0, name="unused")
        tf.identity(count.assign_add(1), name="bump")
        tf.identity(count, name="total")
        tf.identity(old, name="word")
        a, b = v1.placeholder(tf.float32, name="a"), v1.placeholder(tf.float32, name="b")
        tf.linalg.inv(a, name="inverse")
        tf.negative(b, name="minus")
        tf.add(tf.queue.FIFOQueue(5, tf.float32, name="q").dequeue(), a, name="later")
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [10]), -1, name="table")
        tf.identity(table.lookup(tf.constant(1)), name="found")
    return f"load {path} --init"


def test_steps_and_status(shell):
    assert "execution has started" in shell(f"{STEPS}; {SETUP}").err
    (status,) = shell("prun step a=1 b=2; prun status --json").json["partial_runs"]
    assert [status[key] for key in ("fed", "pending", "ready", "waiting")] == [
        ["a", "b"],
        ["c"],
        ["sum"],
        {"product": ["c"]},
    ]
    assert "waits for c" in shell("prun status").out
    assert shell("prun step --json").outputs == {"sum": 3}
    assert shell("prun step c:0=$_ product --json").json == {
        "outputs": {"product": {"dtype": "float32", "shape": [], "values": 9}},
        "finished": True,
    }
    assert "no partial run is open" in shell("prun step", 2).err


def test_each_node_runs_once_and_execution_starts_at_setup(shell, stateful):
    shell(f"{stateful}; prun setup --feeds b --fetches minus,bump")
    wait_until(lambda: shell("run total --raw").out == "1\n")
    assert shell("prun step bump --raw; prun step b=1 minus; run total --json").outputs == {"total": 1}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("prun step a=5", "a has been fed already"),
        ("prun step sum", "sum has been fetched already"),
        ("prun step product", "product waits for c"),
        ("prun step inverse c=1", "not among the fetches"),
        ("prun step sum=1", "not among the feeds"),
        ("prun step c=word product", "c"),
        ("prun step c=1 product --expect nothing=1", "nothing"),
        ("prun step c=1 product --expect product=@absent.npy", "absent.npy"),
        ("prun step c=1 product --expect product=3 --expect product=4", "twice"),
        ("prun step c=1 product -o -", "--raw"),
        (SETUP, "still open"),
        ("prun setup --name other --feeds a --fetches sum", "--feeds a,b"),
        ("prun setup --name other --feeds a --fetches a", "both fed and fetched"),
    ],
)
def test_a_mistake_keeps_the_handle(shell, line, words):
    assert words in shell(f"{STEPS}; {SETUP}; prun step a=1 b=2 sum; {line}", 2).err
    assert shell("prun step c=4 product --json").outputs == {"product": 12}


def test_several_at_once(shell):
    shell(
        f"{STEPS}; {SETUP} --name one; {SETUP} --name two; prun step --name one a=1 b=1; prun step --name two a=5 b=5"
    )
    assert "--name" in shell("prun step sum", 2).err
    assert shell("prun step --name two sum --raw; prun close --name two; prun step sum --raw").out == "10.0\n2.0\n"


def test_a_declared_feed_that_nothing_needs(shell):
    shell(f"{STEPS}; prun setup --feeds a,b,c --fetches sum; prun step a=1 b=1 sum")
    assert shell("prun step c=1 --json").json["finished"]


def test_on_a_signature(shell, demo):
    assert shell(f"load {demo}/log; prun setup; prun step x=[[1,-1]]; prun step y --json").outputs == {"y": [0]}


def test_a_kernel_error_costs_only_what_is_named(shell, stateful):
    shell(f"{stateful}; run bump; assign old second; enqueue q 1; enqueue q 2")
    shell("prun setup --name other minus; prun setup inverse")
    message = shell("prun step a=[[0]] inverse", 3).err
    assert "not invertible" in message
    assert (
        "lost: 2 partial runs (other, default); 2 elements of queue q; what was put into tables since loading (table)"
        in message
    )
    assert shell("run total word found --json").outputs == {"total": 1, "word": "second", "found": 10}
    assert shell("enqueue q 3; prun setup later; prun step a=1 later --json").outputs == {"later": 4}


def test_a_failure_that_no_step_reports(shell, stateful):
    shell(f"{stateful}; run bump; prun setup inverse minus; prun step a=[[0]]", None)
    wait_until(lambda: shell("run total --raw").out == "1\n" and not shell.workspace.partial_runs)
    assert shell("run bump --raw").out == "2\n"


def test_a_step_that_times_out_goes_on(shell, stateful):
    shell(f"{stateful}; prun setup later")
    assert "goes on" in shell("prun step a=1 later --timeout 0.1", 124).err
    assert shell("enqueue q 2; prun step later --json").outputs == {"later": 3}
    shell("prun setup later; prun step a=1 later --timeout 0.1", 124)
    assert "goes on until `reset`" in shell("prun close").err
