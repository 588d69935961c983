PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile

.PHONY: demo test lint lint-page faults constraints

demo: $(VENV)/.product
	$(BIN)/linesvc demo $(ARGS)

# Three at a time, since many tests mostly wait for a daemon. The browser tests run apart: they wait for
# retraining, which gets only idle processor time.
test: $(VENV)/.dev
	$(PYTEST) $(or $(ARGS),--ignore tests/web/page)
	$(if $(ARGS),,$(PYTEST) tests/web/page)

# Its own mount namespace holds the small disk that it fills.
faults: $(VENV)/.dev
	unshare --map-root-user --mount $(BIN)/python -m tests.faults $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Node.js 20.
lint-page: $(VENV)/.dev
	$(BIN)/python -m tests.web.typecheck.export_openapi
	cd tests/web/typecheck && npm ci --ignore-scripts --no-audit --no-fund && npm run --silent check

# Pins whatever is installed now.
constraints: $(VENV)/.dev
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("linesvc needs Python 3.11 or newer" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing linesvc into $(VENV) ..."
	@$(INSTALL) '.[deep]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing linesvc and its test tools into $(VENV) ..."
	@$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.product
