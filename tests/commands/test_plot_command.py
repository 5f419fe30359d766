"""`plot`. The drawings themselves are pinned with the other views of values."""

import numpy as np
import pytest
from helpers import TFSH
from PIL import Image
from terminal import Terminal


def test_it_draws_the_last_result_and_keeps_it(shell):
    shell('print a=range(30) words=["x"]')
    drawn = shell("plot").out
    assert drawn.startswith("a  int32[30]") and "words" not in drawn and len(drawn.splitlines()) > 5
    shell("plot ones(9,9)")
    assert shell("plot $_").out == drawn


def test_json_has_the_figures(shell, tmp_path):
    values = np.random.default_rng(0).normal(size=5000)
    np.save(tmp_path / "x.npy", np.append(values, np.nan))
    plot = shell("plot @x.npy --kind histogram --json").json["plots"]["x.npy"]
    assert (plot["kind"], plot["shape"], plot["nan"], plot["max"]) == ("histogram", [5001], 1, values.max())
    assert plot["histogram"]["counts"] == np.histogram(values, 80)[0].tolist()
    assert shell("plot [nan, inf] --kind histogram --json").json["plots"]["value"]["min"] is None


@pytest.mark.parametrize("kind", ["histogram", "line", "heatmap", "image"])
def test_png(shell, tmp_path, kind):
    line = f"plot rand(8,8) --kind {kind} -o out.png"
    assert shell(f"{line} --json").json["saved"] == [str(tmp_path / "out.png")]
    assert len(Image.open(tmp_path / "out.png").convert("RGB").getcolors(1 << 20)) > 2
    assert "--force" in shell(line, status=2).err
    shell(f"{line} --force")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plot", "no result to plot"),
        ('plot "text"', "no numbers"),
        ("plot [] --json", "no numbers"),
        ("plot [1] -o x.npy", "saved as .png"),
        ("plot [1] [2] -o x.png", "holds one plot"),
        ("plot [1] --kind pie", "histogram, line"),
    ],
)
def test_mistakes(shell, tmp_path, line, message):
    assert message in shell(line, status=2).err
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_a_few_of_many_results(tmp_path):
    many = " ".join(f"v{at}=[1,2]" for at in range(6))
    with Terminal(TFSH, "-c", f"print {many}; plot", cwd=tmp_path) as terminal:
        terminal.shows("2 more results; name one, or add --all")
