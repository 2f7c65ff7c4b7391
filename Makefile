PYTHON ?= python3
NEWEST_PYTHON ?= 3.13
BIN := .venv/bin
UV := .venvs/uv/bin/uv
SPHINX := $(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs .
TESTS := -m pytest -q -n auto --dist loadfile --no-loadscope-reorder
AS_USERS_RUN := -m pytest -q --noconftest -p no:cacheprovider

# Packages are installed without bytecode, so unless it may be kept, every process compiles JAX.
unexport PYTHONDONTWRITEBYTECODE

# Every core has a worker already. NumPy reads this when pytest's plug-ins import it.
test test-quick test-oldest test-newest test-optimised smoke-newest planted-bugs: export OPENBLAS_NUM_THREADS := 1

.PHONY: docs docs-check ways-in demo figures figures-quick test test-quick test-oldest test-newest test-optimised smoke-newest planted-bugs benchmark lint wheel-check

demo: .venv/core
	$(BIN)/jaxbandit study --method paper,streaming --shape 20x20 --steps 3000 --reps 400

# Writes build/site. It runs the gallery's examples, which takes some minutes.
docs: .venv/with-docs
	$(SPHINX) build/site
	@echo "Open build/site/docs/index.html"

# The same with the stored pictures. A link that leads nowhere is an error in both.
docs-check: .venv/with-docs
	RUN_EXAMPLES=0 $(SPHINX) build/check

figures: .venv/core
	$(BIN)/python -m paper_figs

figures-quick: .venv/core
	$(BIN)/python -m paper_figs --quick

test: .venv/with-test
	$(BIN)/python $(TESTS)

test-quick: .venv/with-test
	$(BIN)/python $(TESTS) -m "not slow"

test-oldest test-newest: test-%: .venvs/%/installed
	.venvs/$*/bin/python $(TESTS)

test-optimised: .venv/with-test
	$(BIN)/python $(AS_USERS_RUN) tests/optimised.py

smoke-newest: .venvs/newest/installed
	$(<D)/bin/python -c 'import jax; print("JAX", jax.__version__)'
	$(<D)/bin/python $(AS_USERS_RUN) tests/smoke.py

planted-bugs: .venv/with-test
	$(BIN)/python -m experiments.planted_bugs

benchmark: .venv/with-benchmark .venvs/newest/installed
	$(BIN)/python -m experiments.benchmarks
	$(UV) pip install --quiet --python .venvs/newest -r pyproject.toml --extra benchmark
	.venvs/newest/bin/python -m experiments.benchmarks.speed _newest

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

# The same for the examples of the README and of the manual's three ways in.
ways-in: .venv/with-lint
	set -e; outside=$$(mktemp -d); trap 'rm -rf "$$outside"' EXIT; \
	$(BIN)/python -m build --wheel --outdir "$$outside" . > /dev/null; \
	$(PYTHON) -m venv "$$outside/env"; cd "$$outside"; env/bin/pip install --quiet ./*.whl; \
	env/bin/jaxbandit example log.csv; env/bin/jaxbandit analyze log.csv --out report; \
	for page in README docs/studies docs/analyze-a-log docs/live-experiment; do \
	    sed -n '/^```python/,/^```$$/{/^```/!p}' "$(CURDIR)/$$page.md" | env/bin/python -; \
	done

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/with-%: .venv/core
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@

# The lower bounds in pyproject.toml, on the oldest Python that it allows.
.venvs/oldest/installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python 3.11 $(@D)
	$(UV) pip install --quiet --python $(@D) -r $< --extra test --editable . --resolution lowest-direct
	touch $@

# Remove .venvs/newest to pick up later releases.
.venvs/newest/installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(NEWEST_PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) -r $< --extra test --editable . --upgrade
	touch $@

$(UV):
	$(PYTHON) -m venv .venvs/uv
	.venvs/uv/bin/pip install --quiet uv
