PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo check test test-oldest lint benchmark

demo: .venv/installed
	$(BIN)/fsauc demo

check: lint
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m "not cluster and not slow"

test: lint
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -q --numprocesses 2 --dist loadfile $(TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv-peers/installed
	.venv-peers/bin/python -m benchmarks.speed

# Each direct dependency is pinned to its floor. The test tools take any version that fits.
.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/pip install --quiet uv
	.venv-oldest/bin/uv pip compile --quiet --python .venv-oldest --resolution lowest-direct \
		--all-extras --no-deps --output-file .venv-oldest/floors.txt pyproject.toml
	.venv-oldest/bin/uv pip install --quiet --python .venv-oldest --editable ".[all]" \
		--group dev --constraints .venv-oldest/floors.txt
	touch $@

.venv/installed: GROUP := dev
.venv-peers/installed: GROUP := peers
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --upgrade "pip>=25.1"
	$*/bin/pip install --quiet --editable ".[all]" --group $(GROUP)
	touch $@
