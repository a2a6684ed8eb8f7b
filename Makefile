PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The tests' models are tiny, so processes pay and threads do not.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

.PHONY: figures test test-slow lint bench

figures: .venv/.images
	$(BIN)/icgeom run configs/default.toml --out results/default

test: .venv/.test
	$(PYTEST) -m "not slow"

test-slow: .venv/.test
	$(PYTEST) -m slow

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

bench: .venv/.ndif
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/probes.py
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/permutation.py

# torch goes first and alone, so that no other package chooses its build.
.venv/.torch: constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "icgeom needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) torch
	touch $@

.venv/.images .venv/.test .venv/.lint .venv/.ndif: .venv/.%: .venv/.torch pyproject.toml
	$(INSTALL) --editable '.[$*]'
	touch $@
