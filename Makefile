VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
# One thread for each worker, so that they do not fight over the cores.
ONE_THREAD := TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1 OMP_NUM_THREADS=1
PYTEST := $(ONE_THREAD) $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test coverage docs bench
install: .venv/.requirements

demo: .venv/.requirements
	$(BIN)/risan train --dataset breast-cancer --d 0.1

test: .venv/.requirements-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	KERAS_BACKEND=jax $(PYTEST) tests/test_losses.py tests/models/test_contract.py tests/backend/test_optimizers.py
	$(PYTEST)

coverage: .venv/.requirements-dev
	$(PYTEST) --cov=keras_risan --cov-report=term-missing:skip-covered

docs: .venv/.requirements
	$(BIN)/python docs/write_reference.py

bench: .venv/.requirements
	$(BIN)/python benchmarks/speed.py

$(BIN)/pip:
	@if $(PYTHON) -V >/dev/null 2>&1; then $(PYTHON) -m venv .venv; \
	elif command -v uv >/dev/null; then uv venv --seed --python $(VERSION) .venv; \
	else echo "Python $(VERSION) is required: run 'pipx install uv' and make fetches it, or set PYTHON=/path/to/python." >&2; exit 1; fi

.venv/.%: %.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -r $<
	touch $@
