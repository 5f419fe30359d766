"""tfdbg's commands, as its users type them."""

import numpy as np
import pytest


@pytest.fixture
def cnn(shell, in_demo):
    shell("load cnn")
    return shell


def test_pt_uses_the_feeds_of_the_last_run(cnn):
    whole = cnn("run conv1/Relu image=rand --seed 5 --json").array("conv1/Relu")
    cnn("run image=rand --seed 5")
    result = cnn("pt conv1/Relu[0, :3, 1] --json")
    np.testing.assert_allclose(result.array("conv1/Relu[0, :3, 1]"), whole[0, :3, 1], atol=1e-6)
    assert "the last run's image" in result.err
    assert (
        not cnn("pt serving_default_image:0 serving_default_image=zeros --json").array("serving_default_image:0").any()
    )
    assert "…" in cnn("pt conv1/Relu").out and "…" not in cnn("pt -a conv1/Relu").out
    assert len(cnn("pt -s conv1/Relu").out.splitlines()) == 1


def test_pt_does_not_run_again_for_a_result(shell, in_demo):
    shell("load pipeline.pbtxt; enqueue 0 1; enqueue 0 2; run fifo_queue_dequeue_0")
    assert shell("pt fifo_queue_dequeue_0 --raw; dequeue 0 --raw --timeout 5").out.split() == ["1.0", "2.0"]


def test_pt_forgets_the_feeds_of_another_model(cnn):
    cnn("run image=rand; load cnn-v2")
    assert "feed missing: image" in cnn("pt conv1/Relu", status=2).err


def test_lt_filters_and_sorts(cnn):
    def names(line):
        return [node["name"] for node in cnn(f"{line} --json").json["nodes"]]

    assert names(r"lt -n 'conv\d/(Relu|Max)' -r") == ["conv2/MaxPool2d", "conv2/Relu", "conv1/MaxPool2d", "conv1/Relu"]
    assert names("lt -t 'Relu|Softmax' -s tensor_name") == ["Softmax", "conv1/Relu", "conv2/Relu"]
    assert "conv1/Relu" in cnn("lt").out
    assert "regular expression" in cnn("lt -n '*'", status=2).err
    assert "`nan`" in cnn("lt -f has_inf_or_nan", status=2).err


def test_ni_li_and_lo(cnn):
    def names(line):
        return [row["name"] for row in cnn(f"{line} --json").json["tree"]]

    assert cnn("ni -a -d -t conv1/Relu").out == cnn("show conv1/Relu").out
    assert names("li conv1/Relu") == ["conv1/Relu", "conv1/BiasAdd"]
    assert names("lo -c -t conv1/Relu") == ["conv1/Relu", "conv1/MaxPool2d"]
    assert "serving_default_image" in names("li -r Softmax") and "Softmax" in names("lo -r conv1/Relu")
    assert len(names("lo -r -d 2 conv1/Relu")) == 3


@pytest.mark.parametrize("alias", ["lt", "pt", "ni", "li", "lo"])
def test_help_examples(cnn, alias):
    assert cnn("\n".join(cnn(f"help {alias} --json").json["examples"])).out
