# Each target but gpu-report makes the virtual environment that it needs.
PYTHON ?= python3
BIN = .venv/bin
GPU_PYTHON ?= 3.12
WHEELS ?= gpu-wheels
REPORT ?= gpu-report.txt

.PHONY: demo test test-long oracles test-oracles test-gpu check docs benchmarks gpu-wheels gpu-report

demo: .venv/installed
	$(BIN)/python -m te demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses=8 --dist=loadfile $(PYTEST_OPTIONS)

# The sweeps: over an hour on two cores.
test-long: .venv/installed-dev
	$(BIN)/python -m pytest -q --long -n auto --maxprocesses=4 $(PYTEST_OPTIONS)
	$(BIN)/python -m tests.fuzz $(FUZZ_OPTIONS)

# CuTe and Triton, about 1 GB. They stay off the path, and `make test-long` uses them if they are there.
oracles: .venv/oracles/installed

test-oracles: .venv/installed-dev oracles
	$(BIN)/python -m pytest -q --long tests/oracles $(PYTEST_OPTIONS)

# Needs an NVIDIA GPU, and nvcc on the PATH, which pip builds pycuda with.
test-gpu: .venv/installed-cuda
	$(BIN)/python -m pytest -q --gpu --no-skips $(PYTEST_OPTIONS)

check: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: .venv/installed-dev
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tools.speed_plot

# Needs a package index, nvcc and Python $(GPU_PYTHON), and no GPU.
gpu-wheels: .venv/installed
	$(BIN)/python -m tools.gpu_wheels --python "$(GPU_PYTHON)" --wheels "$(WHEELS)"

# Installs nothing, so that it runs with no network. If PYTHON is not given, it prefers .venv.
ifeq ($(origin PYTHON),file)
gpu-report: PYTHON := $(firstword $(wildcard $(BIN)/python) $(PYTHON))
endif
gpu-report:
	@$(PYTHON) -m tools.gpu_report --wheels "$(WHEELS)" --report "$(REPORT)" $(REPORT_OPTIONS)

benchmarks: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks.matmul
	$(BIN)/python -m benchmarks.runtime
	$(BIN)/python -m benchmarks.cuda_calls
	$(BIN)/python -m benchmarks.pytorch_threads
	$(BIN)/python -m benchmarks.build_time
	$(BIN)/python -m benchmarks.math_functions
	$(BIN)/python -m benchmarks.operators
	$(BIN)/python -m benchmarks.sweep
	$(BIN)/python -m benchmarks.integer_products
	$(BIN)/python -m benchmarks.calibration
	$(BIN)/python -m benchmarks.ranking
	$(BIN)/python -m benchmarks.gradients
	$(BIN)/python -m benchmarks.fused
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.torch_compile
	$(BIN)/python -m benchmarks.any_size
	$(BIN)/python -m benchmarks.loop_state
	$(BIN)/python -m benchmarks.llama
	$(BIN)/python -m benchmarks.tuning

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@

.venv/installed-cuda: .venv/installed-dev
	$(BIN)/python -m pip install -q -e ".[cuda]"
	touch $@

.venv/installed-benchmarks: .venv/installed-dev
	$(BIN)/python -m pip install -q -e ".[benchmarks]"
	touch $@

.venv/oracles/installed: tests/oracles/requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --upgrade --no-deps --target $(@D) -r $<
	touch $@

# The tests that exercise te's dependencies, with the lowest versions that setup.cfg declares.
OLDEST_TESTS ?= tests/autodiff/test_rules.py tests/autotune/test_search.py \
	tests/classic/test_tuning.py tests/codegen tests/compose tests/export tests/gpu_runtime \
	tests/notebook tests/onnx tests/pytorch tests/refusals/test_targets.py tests/runtime tests/te \
	tests/test_project.py::test_the_wheel_holds_every_source_file_and_runs_the_demo

.PHONY: test-oldest
test-oldest: .venv/oldest/installed
	TE_PYCUDA_VERSION=$$(.venv/oldest/bin/python tools/oldest_versions.py pycuda) \
		.venv/oldest/bin/python -m pytest -q $(OLDEST_TESTS) $(PYTEST_OPTIONS)

.venv/oldest/installed: setup.cfg pyproject.toml tools/oldest_versions.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python tools/oldest_versions.py > $(@D)/requirements.txt
	$(@D)/bin/python -m pip install -q -e . -r $(@D)/requirements.txt
	touch $@
