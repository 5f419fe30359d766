"""Masks, token types, assertions and decoding loops, with token ids as the input."""

import itertools
import json
import re

import numpy as np
import pytest

from tfsh._graph.dtypes import FLOAT32, INT32, TensorSpec
from tfsh._model.token_inputs import token_ids_beside, token_role
from tfsh._runtime.session.session import GraphSession

GOOD_FILMS = "[[2,4,6,7,3]]"


@pytest.mark.parametrize(
    ("name", "dtype", "role"),
    [
        ("attention_mask", FLOAT32, "mask"),
        ("bert/input_mask:0", INT32, "mask"),
        ("padding_mask", INT32, "mask"),
        ("key_padding_mask", INT32, None),
        ("mask", FLOAT32, None),
        ("serving_default_input_type_ids", INT32, "types"),
        ("segment_ids", INT32, "types"),
        ("input_word_ids", INT32, "ids"),
        ("user_ids", INT32, None),
    ],
)
def test_roles_follow_the_usual_names(name, dtype, role):
    assert token_role(name, TensorSpec(dtype)) == role


def test_each_mask_belongs_to_its_own_ids():
    inputs = ["decoder_input_ids", "input_ids"]
    assert token_ids_beside("attention_mask", inputs) == "input_ids"
    assert token_ids_beside("decoder_attention_mask", inputs) == "decoder_input_ids"


def test_the_hint_and_generate_give_the_right_mask_and_types(shell, classifier):
    run = f"run input_ids={GOOD_FILMS}"
    error = shell(f"load {classifier.folder}; {run}", status=2).err
    hinted = " ".join(re.findall(r"\w+=(?:ones|zeros)", error))
    for extra in (hinted, "--generate"):
        logits = shell(f"{run} {extra} --json").array("logits")
        np.testing.assert_allclose(logits[0], classifier.alone("good films"), atol=1e-5)


def test_no_suggestion_has_a_mask_of_zeros(shell, classifier):
    assert "attention_mask=ones" in shell(f"load {classifier.folder}; info").out
    assert (
        "attention_mask=ones"
        in shell(f"run input_ids={GOOD_FILMS} attention_mask=[[[1,1]],[[1,1]]] --generate", status=2).err
    )
    snippet = f"snippet input_ids={GOOD_FILMS} token_type_ids=zeros --lang python"
    assert sorted(shell(snippet).out.splitlines()) == sorted(shell(f"{snippet} attention_mask=ones").out.splitlines())


def test_a_mask_follows_the_shape_of_each_row(shell, classifier, tmp_path):
    texts = ["good films", "bad", "a bad film"]
    rows = [json.dumps({"input_ids": classifier.tokenizer.encode(text).ids}) for text in texts]
    (tmp_path / "ids.jsonl").write_text("\n".join(rows))
    shell(f"load {classifier.folder}")
    assert "attention_mask=ones token_type_ids=zeros" in shell("score ids.jsonl", status=2).err
    scored = shell("score ids.jsonl attention_mask=ones token_type_ids=zeros --json").out.splitlines()
    logits = [json.loads(row)["logits"] for row in scored]
    np.testing.assert_allclose(logits, [classifier.alone(text) for text in texts], atol=1e-5)


def test_an_assertion_does_not_move_its_layer(shell, classifier):
    layers = shell(f"load {classifier.folder}; summary --depth 1 --json").json["layers"]
    names = [layer["name"] for layer in layers if layer["kind"] == "scope"]
    assert names == ["embeddings", "attention", "classifier"]


def test_a_decoding_loop_can_be_stepped_through_and_measured(shell, generator):
    feeds = "input_ids=[[8,4,6]] attention_mask=ones"
    stepped = shell(f"load {generator.folder}; debug start {feeds}; debug continue --json")
    assert stepped.outputs["sequences"] == [generator.alone("a good film").tolist()]
    summary = shell(f"summary {feeds} --json")
    assert summary.json["ran"] and summary.json["complete"] and "not possible" not in summary.err
    assert not shell(f"nan {feeds} --json").json["found"]


def test_a_copy_that_the_optimizer_breaks_is_not_blamed_on_the_model(shell, generator, monkeypatch):
    """The name of tfsh's scopes is what keeps the optimizer from breaking this graph."""
    numbers = itertools.count()
    monkeypatch.setattr(GraphSession, "scope", lambda self: f"unprotected_{next(numbers)}/")
    feeds = "input_ids=[[8,4,6]] attention_mask=ones"
    result = shell(f"load {generator.folder}; debug start {feeds}; continue", status=3)
    assert "not the model itself" in result.err


def test_token_ids_have_no_mean(shell):
    line = shell("print range(100, 140)").out.splitlines()[0]
    assert line.endswith("min 100  max 139")
