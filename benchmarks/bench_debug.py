"""Looking inside MobileNetV2."""

import json
from collections.abc import Iterator

from harness import TFSH, Row, in_turn, model, run, seconds


def rows() -> Iterator[Row]:
    net = model("mobilenet")
    last, root = (json.loads(run(TFSH, "ls", net, "--op", op, "--json"))["nodes"][-1] for op in ("Relu6", "Rsqrt"))
    plain, inner, nan, found = in_turn(
        seconds(TFSH, "run", net, "image=rand"),
        seconds(TFSH, "run", net, last["name"], "image=rand"),
        seconds(TFSH, "nan", net, "image=rand"),
        seconds(TFSH, "nan", net, "image=rand", f"{root['inputs'][0]}=full(-1)", ok=(1,)),
        rounds=5,
    )
    yield Row("First fetch inside MobileNetV2", inner, "a cold `run`", plain, 2)
    yield Row("`nan` on MobileNetV2, finding nothing", nan, "a cold `run`", plain, 5)
    yield Row("`nan` on MobileNetV2, finding one in the last layers", found, "a cold `run`", plain, 5)
