"""A name from a model stays text, whichever shell it is pasted into or completed in."""

import json
import shutil
import subprocess

import pytest

from tfsh._shell.completion import line, unix
from tfsh._shell.words import statements
from tfsh._text import quoted

ODD = ["x | touch a", "it's", "a\\'b\\\\", '"$(touch a)"`touch b`', "#;&>{}[]()*~!", "^é", "plain/name:0"]


@pytest.mark.parametrize("word", [*ODD, ""])
def test_the_prompt_reads_a_quoted_word_back(word):
    (statement,) = statements(f"show {quoted(word)}")
    assert [each.text for each in statement.words] == ["show", word]


@pytest.mark.parametrize("program", ["sh", "bash", "zsh", "fish"])
def test_a_unix_shell_reads_a_quoted_word_back(program, tmp_path):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed")
    script = f"printf '%s\\n' {' '.join(map(quoted, ODD))}"
    assert subprocess.check_output([program, "-c", script], cwd=tmp_path, text=True).splitlines() == ODD


@pytest.fixture
def odd_model(tmp_path, monkeypatch):
    """A SavedModel with a signature for each odd name."""
    graph = 'graph_def { node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } } }'
    keys = [json.dumps(f"key{word}", ensure_ascii=False) for word in ODD]
    signatures = " ".join(f"signature_def {{ key: {key} value {{}} }}" for key in keys)
    (tmp_path / "odd").mkdir()
    text = f'meta_graphs {{ meta_info_def {{ tags: "serve" }} {graph} {signatures} }}'
    (tmp_path / "odd/saved_model.pbtxt").write_text(text)
    monkeypatch.chdir(tmp_path)
    return sorted(f"key{word}" for word in ODD)


@pytest.mark.parametrize("quote", ["", "'", '"'])
def test_bash_completes_inside_any_quote(odd_model, quote):
    endings = unix.complete("bash", f"tfsh run odd --sig {quote}key", None)
    script = "".join(f"printf '%s\\n' {quote}key{ending}{quote}\n" for ending in endings)
    assert sorted(subprocess.check_output(["bash", "-c", script], text=True).splitlines()) == odd_model


def test_the_prompt_completes_to_one_word(odd_model, shell):
    shell("load odd")
    _, offers = line.complete("run --sig key", shell.workspace, "")
    completed = [statements(f"run --sig {offer.text}") for offer in offers]
    assert sorted(word.text for (statement,) in completed for word in statement.words[2:]) == odd_model
