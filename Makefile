PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo check test lint benchmark

demo: .venv/installed
	$(BIN)/fsauc demo

check: lint
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m "not cluster"

test: lint
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv-peers/installed
	.venv-peers/bin/python -m benchmarks.speed

.venv/installed: GROUP := dev
.venv-peers/installed: GROUP := peers
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --upgrade "pip>=25.1"
	$*/bin/pip install --quiet --editable ".[all]" --group $(GROUP)
	touch $@
