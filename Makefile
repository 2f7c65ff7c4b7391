PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo figures figures-quick test benchmark lint wheel-check

demo: .venv/core
	$(BIN)/jaxbandit study --method paper,streaming --shape 20x20 --steps 3000 --reps 400

figures: .venv/core
	$(BIN)/python -m paper_figs

figures-quick: .venv/core
	$(BIN)/python -m paper_figs --quick

test: .venv/with-test
	$(BIN)/python -m pytest -q -n auto --dist loadfile

benchmark: .venv/with-benchmark
	$(BIN)/python -m experiments.benchmarks

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

# Installs the wheel in a new environment outside the checkout, and runs a study there.
wheel-check: .venv/with-lint
	set -e; outside=$$(mktemp -d); trap 'rm -rf "$$outside"' EXIT; \
	$(BIN)/python -m build --wheel --outdir "$$outside" . > /dev/null; \
	$(PYTHON) -m venv "$$outside/env"; cd "$$outside"; \
	env/bin/pip install --quiet --no-compile ./*.whl; \
	env/bin/jaxbandit study --method paper --shape 8x6 --rank 2 --steps 1000 --reps 50 --out study

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/with-%: .venv/core
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@
