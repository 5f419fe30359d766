"""The Python API, in a process that has imported tensorflow too."""

import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graphs import saved_model_oracle
from helpers import EXAMPLES, ROOT, is_running, wait_until

import tfsh


@pytest.fixture(scope="module")
def steps():
    with tfsh.open(EXAMPLES / "steps.pbtxt", functions=EXAMPLES / "library.pbtxt") as model:
        yield model


@pytest.fixture(scope="module")
def pipeline():
    with tfsh.open(EXAMPLES / "pipeline.pbtxt") as model:
        yield model


def test_run_beside_tensorflow(tf, demo):
    image = np.random.default_rng(0).random((3, 32, 32, 3), "float32")
    expected = saved_model_oracle(tf, demo / "cnn", {"image": image})["scores"]
    with tfsh.open(demo / "cnn", threads=1) as model:
        assert model.info()["outputs"][0]["name"] == "scores"
        np.testing.assert_allclose(model.run(feeds={"image": image})["scores"], expected, 1e-4, 1e-6)
        assert model.run("conv1/Relu", {"image": image})["conv1/Relu"].shape == (3, 32, 32, 8)
        pid = model._runner.workspace.worker().pid
    assert not is_running(pid)
    with pytest.raises(tfsh.InputError, match="closed"):
        model.run(feeds={"image": image})


def test_dlpack_in_and_out(steps):
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    for size in (2, 100_000):
        result = steps.run("sum", {"a": Foreign(np.ones(size, "float32")), "b": 1})["sum"]
        assert type(result) is np.ndarray and result.flags.writeable and (result == 2).all()
        assert np.shares_memory(np.from_dlpack(result), result)


def test_errors_are_typed(steps):
    with pytest.raises(tfsh.InputError, match="feeds missing") as caught:
        steps.run("sum")
    assert isinstance(caught.value, tfsh.Error)
    with pytest.raises(tfsh.TensorFlowError, match="not invertible") as caught:
        steps.run("inverse", {"sum": [[0]]})
    assert (caught.value.code, caught.value.hint) == ("INVALID_ARGUMENT", "in node inverse")
    with pytest.raises(tfsh.InputError) as caught:
        tfsh.open("absent")
    assert caught.value.code == "NOT_FOUND"
    with pytest.raises(tfsh.LibraryError), tfsh.open(EXAMPLES / "steps.pbtxt", lib="absent") as model:
        model.run("a", {"a": 1})


def test_call(steps):
    assert steps.call("Affine", [[1, 2], 10, 1])["y"].tolist() == [11, 21]
    assert steps.call("Affine", {"x": 1, "scale": 2, "shift": 3}, attrs={"T": np.float64})["y"].dtype == "float64"
    with pytest.raises(tfsh.InputError, match="takes 3 arguments"):
        steps.call("Affine", [1, 2, 3, 4])


def test_partial_run(steps):
    with steps.partial_run(["sum", "product"]) as run:
        total = run.step("sum", {"a": 1, "b": 2})["sum"]
        with pytest.raises(tfsh.InputError, match="waits for c"):
            run.step("product")
        assert run.step("product", {"c": total}) == {"product": 9}
        with pytest.raises(tfsh.InputError, match="over"):
            run.step("sum")
    with pytest.warns(RuntimeWarning), pytest.raises(tfsh.TensorFlowError, match="not invertible"):
        steps.partial_run("inverse").step("inverse", {"a": [[0]], "b": [[0]]})
    assert steps.run("sum", {"a": 1, "b": 1}) == {"sum": 2}


def test_threads(steps, pipeline):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: steps.run("sum", {"a": n, "b": n})["sum"], range(400))) == list(range(0, 800, 2))
        results = [pool.submit(pipeline.dequeue, 1) for _ in range(3)]
        for number in range(3):
            pool.submit(pipeline.run, targets="double")
            pipeline.enqueue(0, number)
        assert sorted(each.result() for each in results) == [0, 2, 4]


def test_a_feed_is_copied(pipeline):
    value = np.ones(100_000, "float32")
    pipeline.enqueue(0, value)
    value[:] = 5
    assert (pipeline.dequeue("queue_0") == 1).all()


@pytest.mark.parametrize(
    "blocked", [lambda model, **limit: model.dequeue(0, **limit), lambda model, **limit: model.run("take", **limit)]
)
def test_time_outs_and_ctrl_c(pipeline, blocked):
    with pytest.raises(tfsh.TimedOut):
        blocked(pipeline, timeout=0.05)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        blocked(pipeline)
    pipeline.enqueue(0, 3)
    assert pipeline.dequeue(0, timeout=30) == 3


def test_a_forgotten_session_ends():
    model = tfsh.open(EXAMPLES / "steps.pbtxt")
    model.run("a", {"a": 1})
    pid = model._runner.workspace.worker().pid
    del model
    gc.collect()
    wait_until(lambda: not is_running(pid))


def test_the_manual(in_demo):
    """Its examples run, and it names all that is public."""
    text = (ROOT / "docs/python.md").read_text()
    script, gate = (block.partition("```")[0] for block in text.split("```python\n")[1:])
    subprocess.run([sys.executable, "-c", script], cwd=in_demo, check=True)
    (in_demo / "test_release.py").write_text(gate)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "test_release.py"], cwd=in_demo, check=True)
    methods = [name for kind in (tfsh.Session, tfsh.PartialRun) for name in dir(kind) if name[0] != "_"]
    assert [name for name in [*tfsh.__all__, *methods] if f"`{name}" not in text.replace("`tfsh.", "`")] == []


def test_options_for_reading_need_a_data_set(demo):
    image = np.zeros((1, 32, 32, 3))
    with tfsh.open(demo / "cnn") as model:
        for method in (model.run, model.nan):
            with pytest.raises(tfsh.InputError, match="scale says how to read a data set"):
                method(feeds={"image": image}, scale=(0, 1))
            with pytest.raises(TypeError, match="'scales'"):
                method(feeds={"image": image}, scales=(0, 1))


def test_score_shards_writes_the_best_classes(demo, tmp_path):
    import pyarrow.parquet

    labels = (demo / "labels.txt").read_text().split()
    with tfsh.open(demo / "cnn") as model:
        model.score_shards(demo / "photos", tmp_path / "out", scale=(0, 1), top=1, labels=labels)
        (batch,) = model.score(demo / "photos", scale=(0, 1))
    written = pyarrow.parquet.read_table(tmp_path / "out").to_pydict()
    assert written["scores.label"] == [labels[index] for index in batch["scores"].argmax(axis=1)]
