# Every target sets up what it needs in $(VENV). Choose the interpreter with, say, `make test PYTHON=python3.12`.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
# A file's tests share compiled code, so they stay on one worker.
PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(TESTS)

# Without cached bytecode every import takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench test-wheel test-lowest

demo: $(VENV)/.has-core
	$(BIN)/likelab compare examples/olympics.csv --x year --y seconds --degree 1 --out report.html

test: $(VENV)/.has-test
	$(BIN)/python $(PYTEST)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks

test-wheel: $(VENV)/.has-core
	.ci/check-install $(BIN)/python

# The oldest releases that pyproject.toml allows. They are those of Python 3.11.
test-lowest: $(VENV)/.has-lowest
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --compile-bytecode --editable ".[test]"
	$(LOWEST)/bin/python $(PYTEST)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON=.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/pip
	@echo "Installing likelab into $(VENV). The first time takes a few minutes."
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	@echo "Installing likelab[$*] into $(VENV). The first time takes a few minutes."
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@ $(VENV)/.has-core
