"""Time an installed wheel beside its peers, and print the table of docs/performance.md: run.py [TOPIC...]

Each bench_TOPIC.py has a function `rows` that yields harness.Row. ROUNDS=N in the environment caps the rounds.
"""

import importlib
import os
import shutil
import sys
import sysconfig

from harness import BUILD, HERE, PYTHON, Row, run


def install() -> None:
    shutil.rmtree(BUILD / "dist", ignore_errors=True)
    BUILD.mkdir(parents=True, exist_ok=True)
    run(sys.executable, "-m", "build", "--wheel", "--outdir", BUILD / "dist", HERE.parent)
    run(sys.executable, "-m", "venv", "--clear", "--without-pip", BUILD / "venv")
    run(sys.executable, "-m", "pip", "--python", PYTHON, "install", "--no-deps", *(BUILD / "dist").glob("*.whl"))
    (packages,) = BUILD.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))


def amount(value: float, unit: str) -> str:
    scales = [("MB", 1e-6)] if unit == "B" else [("s", 1.0), ("ms", 1e3), ("µs", 1e6)]
    name, scale = next(((name, scale) for name, scale in scales if value * scale >= 1), scales[-1])
    return f"{value * scale:,.0f} {name}" if value * scale >= 100 else f"{value * scale:.3g} {name}"


def ratio(value: float, faster: bool) -> str:
    return f"{1 / value:.3g}x faster" if faster and value < 1 else f"{value:.3g}x"


def line(row: Row) -> str:
    faster, reached = row.unit == "s" and row.limit < 1, row.ours / row.theirs
    cells = [row.work, amount(row.ours, row.unit), row.peer, amount(row.theirs, row.unit), ratio(reached, faster)]
    return f"| {' | '.join(cells)} |"


def main(topics: list[str]) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.pop("TFSH_SESSION", None)
    os.environ.update(
        TF_CPP_MIN_LOG_LEVEL="3", XDG_CACHE_HOME=str(BUILD / "cache"), XDG_CONFIG_HOME=str(BUILD / "config")
    )
    install()
    print("| Work | tfsh | Beside | Its figure | Ratio |\n|---|--:|---|--:|--:|")
    missed = []
    for path in sorted(HERE.glob("bench_*.py")):
        if not topics or path.stem.removeprefix("bench_") in topics:
            for row in importlib.import_module(path.stem).rows():
                print(line(row), flush=True)
                if row.ours / row.theirs > row.limit:
                    missed.append(row)
    for row in missed:
        print(f"over its limit of {ratio(row.limit, row.unit == 's' and row.limit < 1)}: {row.work}, beside {row.peer}")


if __name__ == "__main__":
    main(sys.argv[1:])
