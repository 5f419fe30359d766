"""Text as an input and as a result: tokens(...), --text and --decode, against TensorFlow on each text alone."""

import csv
import json
import shutil

import numpy as np
import pytest

import tfsh
from tfsh._tasks.runners.tensorflow_runner import TensorFlowRunner

WORDS = ["good", "bad", "films", "a", "the", "plot", "Café", ","]
_random = np.random.default_rng(0)
TEXTS = [" ".join(_random.choice(WORDS, length)) for length in _random.integers(1, 7, 100)]
TOO_LONG = "very " * 20
TRUNCATION = {"max_length": 5, "strategy": "LongestFirst", "direction": "Right", "stride": 0}


def write_reviews(folder, texts):
    with open(folder / "reviews.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [("id", "review", "title"), *((at, text, "a plot") for at, text in enumerate(texts))]
        )


def column(result, name):
    return [json.loads(line)[name] for line in result.out.splitlines()]


def assert_rows_close(actual, expected):
    assert len(actual) == len(expected)
    for row, expected_row in zip(actual, expected, strict=True):
        np.testing.assert_allclose(row, expected_row, atol=1e-5)


@pytest.fixture
def fed_shapes(monkeypatch):
    """The shape of the token ids in each run that a runner makes."""
    shapes = []
    run = TensorFlowRunner.run

    def recording(self, feeds):
        shapes.append(feeds["input_ids"].shape)
        return run(self, feeds)

    monkeypatch.setattr(TensorFlowRunner, "run", recording)
    return shapes


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ('"Good films"', [("Good films",)]),
        ('["bad", "a good café"]', [("bad",), ("a good café",)]),
        ('"the plot", "bad"', [("the plot", "bad")]),
        ('["a", "the plot"], ["good", "bad films"]', [("a", "good"), ("the plot", "bad films")]),
    ],
)
def test_tokens_feeds_the_ids_the_mask_and_the_types(shell, classifier, arguments, rows):
    logits = shell(f"load {classifier.folder}; run input_ids=tokens({arguments}) --json").array("logits")
    assert_rows_close(logits, [classifier.alone(*row) for row in rows])


def test_a_mask_that_is_given_wins(shell, classifier, tmp_path):
    (tmp_path / "mask.json").write_text('{"attention_mask": [[1, 0, 1]]}')
    expected = shell(f"load {classifier.folder}; run input_ids=[[2,5,3]] @mask.json token_type_ids=zeros --raw").out
    assert shell('run input_ids=tokens("bad") @mask.json --raw').out == expected
    assert shell('run attention_mask=[[1,0,1]] input_ids=tokens("bad") --raw').out == expected
    assert shell('run input_ids=tokens("bad") --raw').out != expected


def test_a_fixed_length_is_filled_up(shell, classifier):
    logits = shell(f'load {classifier.folder}; run --sig fixed input_ids=tokens(["bad", "a"]) --json').array("logits")
    assert_rows_close(logits, [classifier.alone("bad"), classifier.alone("a")])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f'input_ids=tokens("{TOO_LONG}")', "22 tokens, but the model takes at most 16"),
        ('--sig fixed input_ids=tokens(["a a a a a a a", "a"])', "9 tokens, but the model takes at most 8"),
        ('--sig maskless input_ids=tokens(["a", "a film"])', "no attention mask"),
        ('input_ids=tokens(["a"], ["a", "a"])', "cannot pair lists of 1 and 2"),
        ("input_ids=tokens()", "tokens takes a text"),
        (r'input_ids=tokens(b"\xff")', "not valid UTF-8"),
        ('input_ids=tokens("a") --tokenizer .', "tokenizer.json: no such file"),
        ('input_ids=tokens("a") --tokenizer other.json', "is not a tokenizer.json"),
    ],
)
def test_mistakes_name_their_cause(shell, classifier, tmp_path, words, message):
    (tmp_path / "other.json").write_text("{}")
    assert message in shell(f"load {classifier.folder}; run {words}", status=2).err


def test_the_tokenizer_is_found_in_the_assets_or_named(shell, classifier, tmp_path):
    copy = shutil.copytree(classifier.folder, tmp_path / "a/b/model")
    assert "--tokenizer PATH" in shell(f'load {copy}; print tokens("bad")', status=2).err
    assert shell(f'print tokens("bad") --tokenizer {classifier.folder}/../.. --raw').out == "[[2,5,3]]\n"
    shutil.copy(classifier.folder / "../../tokenizer.json", copy / "assets")
    assert shell('print tokens("bad") --raw').out == "[[2,5,3]]\n"


def test_a_tokenizer_that_truncates_is_followed(shell, classifier, tmp_path):
    document = json.loads((classifier.folder / "../../tokenizer.json").read_text())
    (tmp_path / "tokenizer.json").write_text(json.dumps({**document, "truncation": TRUNCATION}))
    result = shell(f'load {classifier.folder}; run input_ids=tokens("{TOO_LONG}") --tokenizer . --json')
    assert_rows_close(result.array("logits"), [classifier.alone("very very very")])
    assert "beyond 5 tokens is cut off" in result.err


def test_score_runs_full_batches_and_keeps_the_order(shell, classifier, tmp_path, fed_shapes):
    write_reviews(tmp_path, TEXTS)
    result = shell(f"load {classifier.folder}; score reviews.csv --text review --keep id,review --json")
    assert column(result, "review") == TEXTS and column(result, "row") == list(range(100))
    assert_rows_close(column(result, "logits"), [classifier.alone(text) for text in TEXTS])
    batches = [shape for shape in fed_shapes if shape[0] > 2]  # the others only test the model
    assert [rows for rows, _ in batches] == [32, 32, 32, 4]
    assert batches[1][1] < batches[2][1], "rows of similar length share a batch"


@pytest.mark.parametrize("sig", ["each_token", "careless_mean", "maskless", "fixed"])
def test_each_row_gets_what_it_would_alone(shell, classifier, tmp_path, sig):
    texts = [text for text in TEXTS if len(classifier.tokenizer.encode(text)) <= 8][:45]
    write_reviews(tmp_path, texts)
    result = shell(f"load {classifier.folder}; score reviews.csv --text review --sig {sig} --json")
    expected = [classifier.alone(text, sig="serving_default" if sig == "fixed" else sig) for text in texts]
    assert_rows_close(column(result, "vectors" if sig == "each_token" else "logits"), expected)
    assert not result.err


def test_pairs_lines_and_files_of_text(shell, classifier, tmp_path):
    texts = ["good, very good", "bad"]
    write_reviews(tmp_path, texts)
    pairs = shell(f"load {classifier.folder}; score reviews.csv --text title,review --json")
    assert_rows_close(column(pairs, "logits"), [classifier.alone("a plot", text) for text in texts])
    (tmp_path / "lines.txt").write_text("\n".join(texts))
    (tmp_path / "files").mkdir()
    for at, text in enumerate(texts):
        (tmp_path / f"files/{at}.txt").write_text(text)
    for data in ("lines.txt", "files/"):
        scored = shell(f"score {data} --text line --json")
        assert_rows_close(column(scored, "logits"), [classifier.alone(text) for text in texts])
    assert "nearest: review" in shell("score reviews.csv --text reveiw", status=2).err
    assert "--text COLUMN" in shell("score reviews.csv", status=2).err


def test_a_text_that_is_too_long_is_a_bad_row(shell, classifier, tmp_path):
    write_reviews(tmp_path, ["good", TOO_LONG, "a bad film"])
    failed = shell(f"load {classifier.folder}; score reviews.csv --text review --json", status=2)
    assert column(failed, "row") == [0] and "line 3: the text has 22 tokens" in failed.err
    assert column(shell("score reviews.csv --text review --skip-bad --json"), "row") == [0, 2]


def test_rows_before_one_that_the_model_fails_on_are_written(shell, classifier, tmp_path):
    shutil.copy(classifier.folder / "../../tokenizer.json", tmp_path)  # alone, it does not know the model's limit
    write_reviews(tmp_path, ["a good film", "bad", TOO_LONG, "a"])
    line = "score reviews.csv --text review --tokenizer . --json"
    failed = shell(f"load {classifier.folder}; {line}", status=3)
    assert column(failed, "row") == [0, 1] and "reviews.csv, line 4" in failed.err
    assert column(shell(f"{line} --skip-bad"), "row") == [0, 1, 3]


def test_diff_nan_and_warmup_take_text(shell, classifier, tmp_path):
    write_reviews(tmp_path, TEXTS[:4])
    data = "reviews.csv --text review"
    assert shell(f"load {classifier.folder}; diff {classifier.folder} --data {data} --json").json["same"]
    assert not shell(f"nan --data {data} --json").json["found"]
    shell(f"export warm/ --warmup {data} --batch 4")
    replayed = shell("score warm/assets.extra/tf_serving_warmup_requests --json")
    assert_rows_close(column(replayed, "logits"), [classifier.alone(text) for text in TEXTS[:4]])
    assert "--text needs --data" in shell("nan --text review", status=2).err


def test_a_generator_is_padded_on_the_left_and_decoded(shell, generator, tmp_path):
    prompts = ["a", "the good film", "bad"]
    expected = [generator.tokenizer.decode(generator.alone(text).tolist()) for text in prompts]
    result = shell(f"load {generator.folder}; run input_ids=tokens({json.dumps(prompts)}) --decode --json")
    assert result.outputs["sequences"] == expected
    write_reviews(tmp_path, prompts)
    assert column(shell("score reviews.csv --text review --decode --json"), "sequences") == expected


def test_each_step_of_a_loop_is_decoded(shell, generator):
    prompts = ["a film", "the plot"]
    steps = np.array([generator.alone(text)[-2:] for text in prompts]).T
    expected = [[generator.tokenizer.decode([each]) for each in step.tolist()] for step in steps]
    rest = f"input_ids=tokens({json.dumps(prompts)}) --decode --json"
    assert list(shell(f"load {generator.folder}; run while/next_token {rest}").outputs.values()) == [expected]
    assert list(shell(f"run while/next_token@* {rest}").outputs.values()) == expected


def test_decode_drops_markers_but_not_what_is_unknown(shell, classifier):
    shell(f"load {classifier.folder}")
    decoded = shell("print [[2,4,6,7,3,0],[2,1,5,3,-100,99]] --decode --json").outputs
    assert decoded == {"value": ["good films", "[UNK] bad<-100><99>"]}
    assert shell("print $_[0,1] --raw").out == "4\n"


def test_a_named_tokenizer_needs_no_model(shell, classifier):
    assert "--tokenizer PATH" in shell("print [4] --decode", status=2).err
    assert shell(f'print tokens("Bad") --decode --tokenizer {classifier.folder}/../.. --raw').out == '["bad"]\n'


def test_the_python_api(classifier, generator, tmp_path):
    write_reviews(tmp_path, TEXTS[:3])
    with tfsh.open(classifier.folder) as model:
        assert_rows_close(model.run(feeds=model.tokens("a", "bad"))["logits"], [classifier.alone("a", "bad")])
        (batch,) = model.score(tmp_path / "reviews.csv", text="review")
        assert_rows_close(batch["logits"], [classifier.alone(text) for text in TEXTS[:3]])
        assert not model.nan(data=tmp_path / "reviews.csv", text=["title", "review"])["found"]
    with tfsh.open(generator.folder) as model:
        (text,) = model.run(feeds=model.tokens("a film"), decode=True)["sequences"]
        assert text.decode() == generator.tokenizer.decode(generator.alone("a film").tolist())


@pytest.mark.parametrize("extension", ["onnx", "tflite"])
def test_text_goes_through_a_converted_model(tf, shell, classifier, tmp_path, extension):
    function, path = classifier.signatures["serving_default"], tmp_path / f"model.{extension}"
    if extension == "onnx":
        import tf2onnx

        tf2onnx.convert.from_function(function, function.input_signature, output_path=str(path))
    else:
        path.write_bytes(
            tf.lite.TFLiteConverter.from_saved_model(str(classifier.folder), ["serving_default"]).convert()
        )
    shutil.copy(classifier.folder.parent.parent / "tokenizer.json", tmp_path)
    write_reviews(tmp_path, TEXTS[:20])
    logits = shell(f"load {path}; run 'input_ids=tokens(\"Good films\")' --json").array("logits")
    assert_rows_close(logits, [classifier.alone("Good films")])
    scored = shell("score reviews.csv --text review --json")
    assert_rows_close(column(scored, "logits"), [classifier.alone(text) for text in TEXTS[:20]])
    assert shell(f"load {classifier.folder}; diff {path} --data reviews.csv --text review --json").json["same"]
