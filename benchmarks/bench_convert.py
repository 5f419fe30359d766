"""`diff --layers` against TFLite conversions, and `score` on LiteRT and ONNX Runtime."""

import sys
from collections.abc import Iterator

from bench_score import photos
from harness import BUILD, HERE, PYTHON, TFSH, Row, in_turn, model, run, seconds


def converted(name: str) -> str:
    """The path of a conversion of MobileNetV2, which is made on first use."""
    path = BUILD / name
    if not path.exists():
        run(sys.executable, HERE / "convert_model.py", model("mobilenet"), path)
    return str(path)


def rows() -> Iterator[Row]:
    net, feed = model("mobilenet"), "image=rand"
    plain, exact, quantized = in_turn(
        seconds(TFSH, "run", net, feed),
        seconds(TFSH, "diff", net, converted("mobilenet.tflite"), feed, "--layers"),
        seconds(TFSH, "diff", net, converted("mobilenet.int8.tflite"), feed, "--layers", ok=(0, 1)),
        rounds=9,
    )
    yield Row("`diff --layers`, MobileNetV2 against its float .tflite", exact, "a cold `run`", plain, 3)
    yield Row("The same against int8, with each op's own error", quantized, "a cold `run`", plain, 6)

    options = ("--resize", "auto", "--scale=-1,1", "--top", "1", "-o", "classes.csv", "--force")
    for name, runtime in (("mobilenet.tflite", "LiteRT"), ("mobilenet.onnx", "ONNX Runtime")):
        path = converted(name)
        ours, script = in_turn(
            seconds(TFSH, "score", path, photos(), *options),
            seconds(PYTHON, HERE / "runtime_score.py", path, photos(), "classes.csv"),
            rounds=15,  # the two are close, and the machine's noise is larger than the difference
        )
        yield Row(f"`score`, 500 JPEG files through {name}", ours, f"a script on {runtime}", script, 1)
