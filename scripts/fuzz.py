"""Fuzz one parser with atheris, under a cap on memory and time: python scripts/fuzz.py TARGET SECONDS

The targets are in tests/fuzz_targets.py, and their first inputs come from build/demo. Findings go to build/fuzz.
"""

import sys
from functools import partial
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

with atheris.instrument_imports(include=["tfsh"]):
    import fuzz_targets

    from tfsh._commands import MODULES, find_command
    from tfsh._feeds import column_feeds, generators  # noqa: F401
    from tfsh._formats import json_text, tf_example  # noqa: F401
    from tfsh._formats.stream import tensor_csv  # noqa: F401
    from tfsh._formats.weights import safetensors_file  # noqa: F401
    from tfsh._graph.rewrite import flatten  # noqa: F401
    from tfsh._graph.stablehlo import converter, parser  # noqa: F401
    from tfsh._model.converted import model, onnx, tflite  # noqa: F401
    from tfsh._model.read import foreign  # noqa: F401
    from tfsh._values import limits

    for command in MODULES:
        find_command(command)

if __name__ == "__main__":
    name, seconds = sys.argv[1:]
    target, corpus = getattr(fuzz_targets, name), ROOT / "build/fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(fuzz_targets.seeds(ROOT / "build/demo")[target]):
        (corpus / f"seed-{number}").write_bytes(seed)
    # A few characters may ask for gigabytes within the product's limits, which is no finding.
    limits.check_size.__defaults__ = (1 << 20,)
    flags = [f"-max_total_time={seconds}", "-rss_limit_mb=1024", "-timeout=10", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], partial(fuzz_targets.attempt, target))
    atheris.Fuzz()
