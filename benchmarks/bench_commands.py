"""Whole commands on small models: looking, a cold run, and a run in a named session."""

import json

from harness import HERE, PYTHON, SAVED_MODEL_CLI, TFSH, Row, in_turn, library, model, run, seconds


def cold_run(work, path, shape):
    info = json.loads(run(TFSH, "info", path, "--json"))
    (feed,), (fetch,) = info["inputs"], info["outputs"]
    bare = seconds(PYTHON, HERE / "bare.py", library(), path, feed["op"], shape, fetch["op"])
    ours, theirs = in_turn(seconds(TFSH, "run", path, f"{feed['name']}=zeros"), bare)
    return Row(work, ours, "a bare ctypes script", theirs, 1.25)


def rows():
    small = model("small")
    ours, theirs = in_turn(seconds(TFSH, "info", small), seconds(SAVED_MODEL_CLI, "show", "--dir", small), rounds=5)
    yield Row("`info`, small SavedModel", ours, "`saved_model_cli show`", theirs, 1 / 35)
    yield cold_run("Cold `run`, small SavedModel", small, "1,4")
    yield cold_run("Cold `run`, MobileNetV2", model("mobilenet"), "1,224,224,3")
    chosen = ("--dir", small, "--tag_set", "serve", "--signature_def", "serving_default")
    run(TFSH, "-s", "benchmark", "start", small)
    try:
        ours, theirs = in_turn(
            seconds(TFSH, "-s", "benchmark", "run", "x=[[1,2,3,4]]"),
            seconds(SAVED_MODEL_CLI, "run", *chosen, "--input_exprs", "x=[[1,2,3,4]]"),
            rounds=5,
        )
    finally:
        run(TFSH, "-s", "benchmark", "stop")
    yield Row("`run` in a named session", ours, "`saved_model_cli run`", theirs, 1 / 100)
