PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests' models are tiny, so processes pay and threads do not.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: figures test test-slow test-gpu lint reference bench bench-gpu

figures: $(VENV)/.images
	$(BIN)/icgeom run configs/default.toml --out results/default

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test
	$(PYTEST) -m slow

# The other tests never see a GPU.
test-gpu: $(VENV)/.test
	ICGEOM_TEST_GPU=1 $(BIN)/pytest tests/model/test_model_cuda.py

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

reference: $(VENV)/.reference
	$(BIN)/python docs/reference.py docs/reference

bench: $(VENV)/.ndif
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/probes.py
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/permutation.py

# With TINY=1 it needs no GPU.
bench-gpu: $(VENV)/.test
	$(BIN)/python benchmarks/gpu.py $(if $(TINY),--tiny)

# torch goes first and alone, so that no other package chooses its build.
$(VENV)/.torch: constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "icgeom needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch
	touch $@

$(VENV)/.images $(VENV)/.test $(VENV)/.lint $(VENV)/.ndif $(VENV)/.reference: $(VENV)/.%: $(VENV)/.torch pyproject.toml
	$(INSTALL) --editable '.[$*]'
	touch $@
