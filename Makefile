PYTHON ?= python3
BIN := .venv/bin
# A third process uses the time that tests spend waiting for clusters. tests/conftest.py orders them.
WHOLE_SUITE := -q --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo check test test-oldest lint kernels benchmark

demo: .venv/installed
	$(BIN)/fsauc demo

check: lint
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m "not cluster and not slow"

test: .venv/installed
	$(MAKE) --jobs 2 --no-print-directory lint kernels
	$(BIN)/pytest $(WHOLE_SUITE)

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest $(WHOLE_SUITE) $(TESTS)

kernels: .venv/installed
	$(BIN)/python -m tests.compile_kernels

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
	$*/bin/pip install --quiet uv
	$*/bin/uv pip install --quiet --python $* --editable ".[all]" --group $(GROUP)
	touch $@
