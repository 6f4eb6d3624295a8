# `make train ARGS="env=Hopper seed=1"` and `make test` each do all their own set-up.
PYTHON ?= python3
VENV ?= .venv
ARGS ?= env=CartPole
CONSTRAINTS ?= constraints.txt
TESTS ?= tests

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS)

.PHONY: train test test-oldest lint

train: $(VENV)/.installed
	$(BIN)/python scripts/train.py $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal $(TESTS)

# The quick tests, on the lowest versions of torch, gymnasium and numpy that pyproject.toml admits.
test-oldest:
	$(MAKE) test VENV=.venv-oldest CONSTRAINTS=constraints-oldest.txt \
		TESTS="--ignore tests/test_docs.py --ignore tests/test_install.py"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/.installed
