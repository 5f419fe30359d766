"""The methods that give a command's document, and those that work on data."""

import json

import numpy as np
import pytest

import tfsh

IMAGE = np.ones((1, 32, 32, 3), "float32")


@pytest.fixture(scope="module")
def cnn(demo):
    with tfsh.open(demo / "cnn") as model:
        yield model


@pytest.fixture(scope="module")
def churn(demo):
    with tfsh.open(demo / "churn") as model:
        yield model


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("ls 'conv*' --op Relu --shapes", lambda model: model.ls("conv*", op="Relu", shapes=True)),
        ("vars dense/bias --values", lambda model: model.vars("dense/bias", values=True)),
        ("summary image=ones --depth 2", lambda model: model.summary({"image": IMAGE}, depth=2)),
        ("nan image=full(nan)", lambda model: model.nan(feeds={"image": IMAGE * np.nan})),
        ("check --deny", lambda model: model.check(deny=True)),
    ],
)
def test_a_document_is_that_of_the_command(cnn, demo, shell, line, call):
    document = call(cnn)
    assert document == shell(f"load {demo}/cnn; {line} --json", status=None).json
    assert json.loads(json.dumps(document)) == document


def test_grad_is_tensorflows(cnn, demo, tf):
    loaded, image = tf.saved_model.load(str(demo / "cnn")), tf.constant(IMAGE)
    weights = np.float32([[1, 0, -2, 0]])
    with tf.GradientTape() as tape:
        tape.watch(image)
        scores = loaded.classify(image)["scores"]
    wanted = tape.gradient(scores, [image, loaded.biases["dense"]], weights)
    got = cnn.grad("scores", ["image", "dense/bias"], {"image": IMAGE}, dy=weights)
    assert list(got) == ["image", "dense/bias"]
    for ours, theirs in zip(got.values(), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-9)


def test_bench_and_profile(cnn):
    measured = cnn.bench(feeds={"image": IMAGE}, runs=3, warmup=0, max_p99=1e-6)
    assert (measured["runs"], measured["ok"]) == (3, False)
    ops = cnn.profile("conv1/Relu", {"image": IMAGE}, runs=2)["ops"]
    assert any("conv1" in each["name"] for each in ops) and not any("conv2/Relu" in each["name"] for each in ops)


def test_export_then_open(cnn, tmp_path):
    assert cnn.export(tmp_path / "f.pb", freeze=True, rename={"scores": "p"})["saved"] == [str(tmp_path / "f.pb")]
    with tfsh.open(tmp_path / "f.pb") as frozen:
        got = frozen.run("p", {"image": IMAGE})["p"]
    np.testing.assert_allclose(got, cnn.run(feeds={"image": IMAGE})["scores"], atol=1e-6)
    with pytest.raises(tfsh.InputError, match="exists"):
        cnn.export(tmp_path / "f.pb", freeze=True)


def test_score_yields_batches_in_order(churn, demo, tf):
    rows = np.genfromtxt(demo / "customers.csv", delimiter=",", names=True, dtype="U4,f4,U4,i4")
    batches = list(churn.score(demo / "customers.csv", batch=400, keep="id"))
    assert [len(each["chances"]) for each in batches] == [400, 400, 200]
    loaded = tf.saved_model.load(str(demo / "churn"))
    wanted = loaded.predict(rows["age"], tf.constant(rows["city"].tolist()))
    np.testing.assert_allclose(np.concatenate([each["chances"] for each in batches]), wanted["chances"], rtol=1e-6)
    assert batches[1]["id"][0] == "0401"
    unfinished = churn.score(demo / "customers.csv", batch=1)
    next(unfinished)
    unfinished.close()
    assert churn.run(feeds={"age": [30], "city": ["Oslo"]})["chances"].shape == (1, 2)


def test_diff_on_data(churn, demo):
    found = churn.diff(demo / "churn-v2", data=demo / "customers.csv", only="outputs", min_agreement=0.9)
    assert found["same"] and found["rows"] == 1000
    assert not churn.diff(demo / "churn-v2", {"age": [30], "city": ["Oslo"]})["same"]
    with pytest.raises(tfsh.InputError, match="limit says how to read"):
        churn.diff(demo / "churn-v2", limit=5)


def test_dicts_feed_an_input_that_parses_examples(tf, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="records")])
    def serve(records):
        return {"twice": 2 * tf.io.parse_example(records, {"age": tf.io.FixedLenFeature([], tf.float32)})["age"]}

    tf.saved_model.save(tf.Module(), str(tmp_path), serve)
    with tfsh.open(tmp_path) as model:
        assert model.run(feeds={"records": [{"age": 3}, {"age": 4.5}]})["twice"].tolist() == [6, 9]
        assert model.run(feeds={"records": {"age": 1}})["twice"].tolist() == [2]
