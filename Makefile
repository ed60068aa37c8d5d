# Every target sets up what it needs, in .venv and .venvs/.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements/constraints.txt
# Components whose pins clash with the main environment each get their own, from requirements/NAME.txt.
SIDE_ENVS := $(filter-out constraints,$(basename $(notdir $(wildcard requirements/*.txt))))
TEST := OMP_NUM_THREADS=1 $(BIN)/pytest tests -n 2 --dist loadgroup --no-loadscope-reorder

# Hundreds of test processes import the same modules, and each would compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo environments test test-real lint benchmark viewer viewer-check

demo: .venv/.local
	$(BIN)/pytest examples/quickstart
	@echo 'To see the rows in your browser, run: $(BIN)/ep logs'

environments: .venv/.dev $(SIDE_ENVS:%=.venvs/%/.ready) vite-app/node_modules/.ready

test: .venv/.dev
	$(TEST) $(PYTEST_ARGS)

test-real: .venv/.dev $(SIDE_ENVS:%=.venvs/%/.ready)
	$(TEST) -m real $(PYTEST_ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Ours is measured as a user has it: from a wheel, with no extras. PARTS chooses among the benchmarks.
benchmark: .venv/.dev $(patsubst benchmarks/requirements/%.txt,.venvs/bench-%/.ready,$(wildcard benchmarks/requirements/*.txt))
	$(PYTHON) -m venv .venvs/bench-ours
	.venvs/bench-ours/bin/pip install --quiet --constraint requirements/constraints.txt .
	$(BIN)/python -m benchmarks.run $(PARTS)

.venvs/bench-%/.ready: benchmarks/requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

# The built page is committed, so that installing needs no Node.
viewer: .venv/.local vite-app/node_modules/.ready
	cd vite-app && npm run --silent schema -- --output src/api/schema.d.ts && npm run --silent build

viewer-check: .venv/.local vite-app/node_modules/.ready
	cd vite-app && npm run --silent lint && npm run --silent types && npm run --silent test
	cd vite-app && npm run --silent schema | diff --brief - src/api/schema.d.ts || $(STALE)
	cd vite-app && npm run --silent build -- --logLevel warn --outDir ../build/viewer
	diff --recursive --brief build/viewer eval_protocol/server/static || $(STALE)

viewer-check: STALE = { echo 'The committed page is stale. Run `make viewer` and commit the result.'; false; }

vite-app/node_modules/.ready: vite-app/package.json vite-app/package-lock.json
	cd vite-app && npm ci
	touch $@

.venv/.local: pyproject.toml requirements/constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip
	$(INSTALL) torch --editable '.[local]'
	touch $@

.venv/.dev: .venv/.local
	$(INSTALL) --editable '.[trl,openenv,mcp,ray]' --group dev
	touch $@

# Compiling every module would take most of the time, and tests import few of them.
.venvs/%/.ready: requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --upgrade pip
	$(@D)/bin/pip install --quiet --no-compile --requirement $<
	$(AFTER_INSTALL)
	touch $@

# These are built for CUDA's torch, and fail to import beside the CPU build.
.venvs/vllm/.ready: AFTER_INSTALL = $(@D)/bin/pip uninstall --quiet --yes torchvision torchaudio torchcodec
# It needs a newer Python than the project does.
HARBOR_PYTHON ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.1[2-9].*/bin/python) python3.12)
.venvs/harbor/.ready: override PYTHON = $(HARBOR_PYTHON)
# Only its task pages are used.
.venvs/miniwob/.ready: AFTER_INSTALL = $(@D)/bin/pip install --quiet --no-deps miniwob==1.1.0
.venvs/agents/.ready: AFTER_INSTALL = npm install --silent --prefix $(@D) @openai/codex@0.177.3
