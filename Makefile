PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
READY = $(VENV)/.ready
DEMO = build/demo

.PHONY: setup demo test lint bench docs clean

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(DEMO)/cnn: $(wildcard examples/*.*) | $(READY)
	$(BIN)/python examples/make_demo.py $(DEMO)
	touch $@

demo: $(DEMO)/cnn
	$(BIN)/tfsh info $(DEMO)/cnn
	$(BIN)/tfsh run $(DEMO)/cnn image=@$(DEMO)/circle.png --scale 0,1 --labels $(DEMO)/labels.txt

test: $(READY)
	$(BIN)/python -m pytest -n auto --maxprocesses 4

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/run.py $(ONLY)

docs: $(READY)
	$(BIN)/python scripts/make_reference.py

clean:
	rm -rf build dist
