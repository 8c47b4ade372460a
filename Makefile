# Each target sets up what it needs, in .venv (and .venv-oldest).
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet
PYTEST := -m pytest --numprocesses 2 --dist loadfile
CC_SOURCES := $(wildcard kernels_cc/*/*.cc kernels_cc/*/*.h kernels_cc/*/*.inc tests/*/*.cc)

# Modules are compiled at their first import. Doing that at every import would slow each TensorFlow start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab test test-oldest lint bench bundles lock native

lab: native
	$(BIN)/jupyter lab notebooks/tour.ipynb $(if $(filter 0,$(shell id -u)),--allow-root) $(ARGS)

test: native
	$(BIN)/python $(PYTEST) $(ARGS)

test-oldest: native .venv-oldest/ready
	.venv-oldest/bin/python $(PYTEST) tests/capture tests/ops $(ARGS)

lint: .venv/ready labextension/node_modules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --style=file:kernels_cc/.clang-format --dry-run --Werror $(CC_SOURCES)
	npm --prefix labextension run lint

bench: native
	$(BIN)/python -m tests.benchmarks $(ARGS)

# The built JavaScript is committed, so that installing needs no Node.js.
bundles: .venv/ready labextension/node_modules
	PATH="$(CURDIR)/$(BIN):$$PATH" npm --prefix labextension run build

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --output-file .ci/requirements.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group oldest --output-file .ci/requirements-oldest.txt

# Without a compiler tfnb still works, through Python.
native: .venv/ready
	-$(BIN)/python kernels_cc/build.py

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint .ci/requirements.txt uv

.venv/ready: .ci/requirements.txt pyproject.toml | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --requirements .ci/requirements.txt
	$(INSTALL) --python $(BIN)/python --no-deps --no-build-isolation --editable .
	rm -rf .venv/share/jupyter/labextensions/tfnb
	ln -s ../../../../labextension/prebuilt .venv/share/jupyter/labextensions/tfnb
	touch $@

.venv-oldest/ready: .ci/requirements-oldest.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python '>=3.11,<3.13' .venv-oldest
	$(INSTALL) --python .venv-oldest/bin/python --requirements .ci/requirements-oldest.txt
	.venv-oldest/bin/python -c 'import site; print(site.getsitepackages()[0])' | { read site; pwd > "$$site/tfnb.pth"; }
	touch $@

labextension/node_modules: labextension/package-lock.json
	npm --prefix labextension ci --no-audit --no-fund
	touch $@
