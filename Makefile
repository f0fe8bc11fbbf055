PYTHON ?= python3
BIN := .venv/bin
VENV_MARKER := .venv/.ready
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: test test-vendors test-distributed servers check demo demo-hub demo-dash bench docs

test: $(VENV_MARKER)
	$(BIN)/pytest -q -n auto

test-vendors: $(VENV_MARKER)
	$(BIN)/python -m tests.vendors -n 3 $(ARGS)

test-distributed: $(VENV_MARKER)
	$(BIN)/pytest -q -n 3 --dist loadscope tests/distributed

servers:
	test -x .servers/bin/temporal || micromamba create --quiet --yes --prefix $(CURDIR)/.servers \
		--channel conda-forge temporalio-cli postgresql

check: $(VENV_MARKER)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV_MARKER)
	sh examples/demo.sh

demo-hub: $(VENV_MARKER)
	$(BIN)/python examples/webhook-workflows/demo.py

demo-dash: $(VENV_MARKER)
	$(BIN)/python examples/dashboard/demo.py

bench: $(VENV_MARKER)
	$(BIN)/python -m tests.benchmarks $(ONLY)

docs: $(VENV_MARKER)
	$(BIN)/python -m tests.generated

# setuptools warns about every editable install that maps directories to packages, as ours does.
$(VENV_MARKER): pyproject.toml
	$(PYTHON) -m venv .venv
	PYTHONWARNINGS='ignore:Editable installation' $(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
