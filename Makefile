PYTHON ?= python3
OLD_PYTHON ?= $(PYTHON)
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= words literal csv model scanner index request records warmup rest lines iterations conditions \
	wav safetensors converted stablehlo preprocessor
MANUAL ?= compare
EXTRAS ?= dev
VENV ?= .venv
BIN = $(VENV)/bin
READY = $(VENV)/.ready
DEMO = build/demo
PRETRAINED ?= build/pretrained
QUICK = values formats feeds views native commands tasks/test_running.py test_stored_files.py

.PHONY: setup demo test test-quick coverage test-libraries test-pretrained fuzz lint bench docs clean

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]" $(PINS)
	touch $@

$(DEMO)/cnn: $(wildcard examples/*.*) | $(READY)
	$(BIN)/python examples/make_demo.py $(DEMO)
	touch $@

demo: $(DEMO)/cnn
	$(BIN)/tfsh info $(DEMO)/cnn
	$(BIN)/tfsh run $(DEMO)/cnn image=@$(DEMO)/circle.png --scale 0,1 --labels $(DEMO)/labels.txt

test: $(READY)
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal --manual $(MANUAL)

test-quick: $(DEMO)/cnn
	TFSH_TEST_DEMO=$(CURDIR)/$(DEMO) $(BIN)/python -m pytest -n auto --maxprocesses 4 $(addprefix tests/,$(QUICK))

coverage: $(READY)
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --cov

# The suite on the newest packages, on the oldest that pyproject.toml allows, and on conda-forge's standalone library.
# Then a model on older releases, which `lib install` fetches, and the Spark recipe, which needs Java.
# The oldest packages need Python 3.10 or 3.11: choose one with OLD_PYTHON.
test-libraries: test build/conda
	$(BIN)/python scripts/lower_bounds.py > build/lower-bounds.txt
	$(MAKE) test VENV=.venv-oldest PYTHON=$(OLD_PYTHON) EXTRAS=test PINS="--constraint build/lower-bounds.txt" MANUAL=run
	TFSH_LIB=$(CURDIR)/build/conda $(MAKE) test MANUAL=run
	for version in 2.12 2.15; do XDG_DATA_HOME=$(CURDIR)/build/data $(BIN)/tfsh lib install $$version || exit; done
	TFSH_REAL_BUILDS=$(CURDIR)/build/data $(BIN)/python -m pytest tests/library/test_builds.py -k real_release
	$(BIN)/python -m pip install --quiet pyspark
	$(BIN)/python -m pytest tests/tasks/score/spark_recipe.py

build/conda:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge "libtensorflow=*=cpu*"

# Downloads the models, and exports them in an environment of its own, which needs Python 3.10 to 3.12: see OLD_PYTHON.
test-pretrained: $(READY) $(foreach name,classifier generator resnet-tensorflow resnet-jax,$(PRETRAINED)/$(name)/expected.json)
	TFSH_PRETRAINED=$(abspath $(PRETRAINED)) $(BIN)/python -m pytest tests/pretrained/every_command.py

$(PRETRAINED)/%/expected.json: tests/pretrained/make_models.py .venv-pretrained/.ready
	.venv-pretrained/bin/python $< $(PRETRAINED) $*

.venv-pretrained/.ready: tests/pretrained/requirements.txt
	$(OLD_PYTHON) -m venv .venv-pretrained
	.venv-pretrained/bin/python -m pip install --quiet --requirement $<
	touch $@

fuzz: $(DEMO)/cnn
	$(BIN)/python -m pip install --quiet atheris
	for target in $(FUZZ_TARGETS); do $(BIN)/python scripts/fuzz.py $$target $(FUZZ_SECONDS) || exit; done

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/run.py $(ONLY)

docs: $(READY)
	$(BIN)/python scripts/make_reference.py
	$(BIN)/python -m pytest tests/test_examples.py::test_manual -n 2 --manual rewrite

clean:
	rm -rf build dist
