# Each target but test-lowest first makes .venv, with the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo docs test test-gpu test-lowest lint

demo: .venv/installed
	$(BIN)/python examples/demo.py demo.png

# This runs the gallery's examples, which is their test.
docs: .venv/installed
	$(BIN)/python -m sphinx --fail-on-warning --quiet --doctree-dir build/doctrees docs build/html

test: .venv/installed
	$(BIN)/python $(PYTEST)

test-gpu: .venv/installed
	SKOOD_TEST_GPU=1 $(BIN)/python $(PYTEST) -m gpu

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/python $(PYTEST)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: constraints.txt
.venv-lowest/installed: constraints-lowest.txt
.venv/installed .venv-lowest/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11, 4) and "skood needs Python 3.11.4 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint $(filter %.txt,$^) --editable '.[dev]'
	touch $@
