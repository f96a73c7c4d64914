PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
# Tests train on one thread, as jobs do. Idle BLAS threads spin, and would starve the other test process.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal
# The service compiles only the modules that it imports, which is a fraction of those installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint bench lock

run: .venv/.compiled
	exec $(BIN)/qdepot serve

test: .venv/.dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/.dev
	$(PYTEST) -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ONLY)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --output-file constraints.txt

# Installing pip into .venv takes longer than installing everything else, so an existing pip is tried first.
$(BIN)/uv:
	$(PYTHON) -m venv --without-pip .venv
	$(PYTHON) -m pip --python $(BIN)/python install --quiet uv 2>/dev/null \
		|| { $(BIN)/python -m ensurepip --default-pip >/dev/null && $(BIN)/pip install --quiet uv; }

.venv/.service: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable . pip
	touch $@

# In the background, so that a second core compiles while the service starts.
.venv/.compiled: .venv/.service
	nice $(BIN)/python -c 'from qdepot.training import warm_up; warm_up.prepare_log_training()' &
	touch $@

.venv/.dev: .venv/.service
	$(INSTALL) --compile-bytecode --group dev
	touch $@
