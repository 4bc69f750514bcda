# Each target first makes .venv, with the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test quick lint

demo: .venv/installed
	$(BIN)/python examples/demo.py demo.png

# This runs the gallery's examples, which is their test.
docs: .venv/installed
	$(BIN)/python -m sphinx --fail-on-warning --quiet --doctree-dir build/doctrees docs build/html

test: .venv/installed
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

# tests/conftest.py lists the slow tests.
quick: .venv/installed
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11, 4) and "skood needs Python 3.11.4 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@
