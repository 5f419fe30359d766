"""Differentiating a long chain."""

from collections.abc import Iterator

from harness import TFSH, Row, in_turn, model, seconds


def rows() -> Iterator[Row]:
    chain = model("chain-20000.pb")
    plain, grad = in_turn(
        seconds(TFSH, "run", chain, "y", "x=1"), seconds(TFSH, "grad", chain, "y", "--wrt", "x", "x=1"), rounds=5
    )
    yield Row("`grad` on a chain of 20,000 nodes", grad, "a cold `run`", plain, 3)
