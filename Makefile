PYTHON ?= python3
BIN := .venv/bin
UV := $(shell command -v uv)
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
NODE_MODULES := tests/kit/frontend/node_modules clients/typescript/node_modules

.PHONY: dev check test test-ci pytest test-slow test-races lint format docs site promise bench chaos fleet

dev: .venv/.serves
	$(BIN)/outlast dev examples/support

check: .venv/.installed
	$(MAKE) --no-print-directory -j2 lint pytest TIER='not (process or ci or slow)'

test: .venv/.installed $(NODE_MODULES)
	$(MAKE) --no-print-directory -j2 lint pytest TIER='not (ci or slow)'

test-ci: .venv/.installed $(NODE_MODULES)
	$(MAKE) --no-print-directory pytest TIER='ci and not slow'

# Compiled first, because the tests start hundreds of processes that may not write bytecode.
pytest: .venv/.installed
	$(BIN)/python -m compileall -q src tests/kit
	$(BIN)/pytest -n 3 --dist worksteal -m '$(TIER)'

test-slow: .venv/.installed
	$(BIN)/pytest -m slow

test-races: .venv/.installed
	$(BIN)/pytest -n 6 --dist worksteal -p tests.kit.delays -m 'contract and not (ci or slow)'

lint: .venv/.installed
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

docs: .venv/.installed
	$(BIN)/python -m tests.kit.references

site: .venv/.installed
	$(BIN)/mkdocs build --strict --quiet

promise: .venv/.installed
	$(BIN)/python -m tests.kit.surface

bench: .venv/.installed
	$(BIN)/python -m benchmarks.peers
	$(BIN)/python -m benchmarks

chaos: .venv/.installed
	$(BIN)/python -m tests.production.chaos

fleet: .venv/.installed
	$(BIN)/python -m tests.production.fleet

# Only what the example needs. The tools for tests and benchmarks take far longer to install.
.venv/.serves: pyproject.toml constraints.txt | .venv
	@echo 'Installing Outlast in .venv'
	@$(if $(UV),uv pip install --quiet --python $(BIN)/python,$(PIP) --no-compile) -c constraints.txt -e . semantic-text-splitter
	@touch $@

.venv/.installed: pyproject.toml constraints.txt | .venv
	$(PIP) -c constraints.txt -e '.[dev]'
	touch $@ .venv/.serves

.venv:
	@$(if $(UV),uv venv --quiet --seed --python $(PYTHON),$(PYTHON) -m venv) .venv

# The frontends' official clients, axe-core and TypeScript. Without npm, their tests skip.
$(NODE_MODULES): %/node_modules: %/package.json
	if command -v npm >/dev/null; then \
	  npm install --prefix $* --silent --no-package-lock --no-audit --no-fund && touch $@; \
	fi
