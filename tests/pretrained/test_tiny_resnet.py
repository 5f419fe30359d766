"""A ResNet of one block with random weights, on both Keras back ends. It downloads nothing.

As a script, `test_tiny_resnet.py FOLDER` exports it on the back end that KERAS_BACKEND names.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from make_models import build_resnet

IMAGE = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)


def random_weights():
    """Weights under timm's names, with two channels in every layer and three classes."""
    random = np.random.default_rng(0)
    kernels = {
        ("conv1", "bn1"): (2, 3, 7, 7),
        ("layer1.0.conv1", "layer1.0.bn1"): (2, 2, 3, 3),
        ("layer1.0.conv2", "layer1.0.bn2"): (2, 2, 3, 3),
        ("layer1.0.downsample.0", "layer1.0.downsample.1"): (2, 2, 1, 1),
    }
    weights = {"fc.weight": random.normal(size=(3, 2)), "fc.bias": np.zeros(3)}
    for (conv, norm), shape in kernels.items():
        weights[f"{conv}.weight"] = random.normal(0, 0.2, shape)
        for part in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm}.{part}"] = random.uniform(0.5, 1, 2)
    return weights


def export(folder):
    """Export the model, and return it."""
    model = build_resnet(random_weights())
    model.export(str(folder), verbose=False)
    return model


@pytest.mark.skipif("TFSH_LIB" in os.environ, reason="the JAX export is too new for the standalone library")
def test_both_back_ends_give_what_keras_computes(shell, tmp_path):
    subprocess.run([sys.executable, __file__, tmp_path / "jax"], env={**os.environ, "KERAS_BACKEND": "jax"}, check=True)
    expected = export(tmp_path / "tensorflow")(IMAGE)["logits"]
    np.save(tmp_path / "image.npy", IMAGE)
    macs = []
    for backend in ("tensorflow", "jax"):
        logits = shell(f"load {backend}; run image=@image.npy --json").array("logits")
        np.testing.assert_allclose(logits, expected, rtol=1e-4)
        searched = shell("nan image=@image.npy --json").json
        assert searched["complete"] and not searched["found"]
        macs.append(shell("summary --json").json["macs"])
    assert macs[0] == macs[1] > 0


if __name__ == "__main__":
    export(Path(sys.argv[1]))
