"""Looking inside MobileNetV2, and how `ls`, `tree` and `diff` grow with a graph."""

import json
import shlex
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

    large, small = model("chain-200000.pb"), model("chain-20000.pb")
    for command, words in (
        ("ls", lambda path: []),
        ("tree", lambda path: ["y", "--all"]),
        ("diff", lambda path: [path]),
    ):
        times = in_turn(*(seconds(TFSH, command, path, *words(path)) for path in (large, small)), rounds=3)
        yield Row(f"`{command}` on 200,000 nodes", times[0], "20,000 nodes", times[1], 11)
    head, info = in_turn(
        seconds("sh", "-c", f"{shlex.join([TFSH, 'ls', large])} | head"), seconds(TFSH, "info", large), rounds=5
    )
    yield Row("`ls` of 200,000 nodes into `head`", head, "`info`", info, 1.2)
