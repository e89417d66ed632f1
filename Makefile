PYTHON ?= python3
BIN := .venv/bin
TESTED_TORCH := torch==2.13.0
TESTED_TRITON := "triton==3.7.1; sys_platform == 'linux'"
# Idle BLAS threads would compete with the other workers. Under work stealing the workers start
# far apart in the suite, so they seldom compile the same kernel at once.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test coverage boundscheck lint docs bench gpu

demo: .venv/has-core
	$(BIN)/itlearn demo

test: .venv/has-test
	$(PYTEST)

# Compiled lines cannot be traced, and most tests are too large for interpreted kernels.
coverage: .venv/has-test
	$(PYTEST) --cov=itlearn --cov-report= $(ONLY)
	NUMBA_DISABLE_JIT=1 $(PYTEST) --cov=itlearn --cov-append --cov-report=term:skip-covered \
		tests/test_kernels.py

# Numba's cache key omits this setting, so these kernels get a cache directory of their own.
boundscheck: .venv/has-test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.boundscheck_cache $(PYTEST) $(ONLY)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ONLY)

# This uses $(PYTHON), whose PyTorch must be a CUDA build, rather than the virtual environment.
gpu: export PYTHONPATH := $(CURDIR)/src:$(PYTHONPATH)
gpu:
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('No CUDA device')"
	$(PYTHON) -m pytest -q tests/gauss/test_devices.py tests/torch
	$(PYTHON) -m benchmarks gpu threads
	$(PYTHON) -m benchmarks.loss_speed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/has-lint .venv/has-docs: .venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

# Where the tested PyTorch has no wheel, the extra installs another supported version.
.venv/has-test .venv/has-bench: .venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q $(TESTED_TORCH) $(TESTED_TRITON) || echo "No wheel of $(TESTED_TORCH); using another version"
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
