PYTHON ?= python3
BIN := .venv/bin
INSTALL := PIP_USE_PEP517=1 $(BIN)/pip install --quiet -c constraints.txt

.PHONY: demo test lint pytest

demo: .venv/installed
	$(BIN)/ernie-jax demo

test: .venv/installed-dev
	$(MAKE) --jobs 2 --keep-going --no-print-directory lint pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Where Python is told to write no bytecode, every subprocess would compile the package anew.
pytest: .venv/installed-dev
	$(BIN)/python -m compileall -q ernie_jax tasks launch
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	touch $@

.venv/installed-dev: pyproject.toml setup.py constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[dev]'
	touch $@ .venv/installed
