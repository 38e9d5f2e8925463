# Each target makes the virtual environment that it needs.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test check benchmarks

demo: .venv/installed
	$(BIN)/python -m te demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -q

check: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmarks: .venv/installed-dev
	$(BIN)/python -m benchmarks.matmul
	$(BIN)/python -m benchmarks.runtime
	$(BIN)/python -m benchmarks.build_time
	$(BIN)/python -m benchmarks.math_functions

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
