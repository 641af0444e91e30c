# Needs only Python 3.11 or later, and make. Each target installs what it uses.
PYTHON ?= python3
ENGINE ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo gpu || echo cpu)
UV := .tools/bin/uv

# The tests run on vLLM's CPU build, which cannot share an environment with the GPU build.
DEV_VENV := $(if $(filter cpu,$(ENGINE)),.venv,.venv-cpu)
DEV := $(DEV_VENV)/.has-dev
BIN := $(DEV_VENV)/bin
# Without the limit, each of the tests' many threads keeps a heap of its own.
PYTEST := MALLOC_ARENA_MAX=2 $(BIN)/python -m pytest -n 2 --dist loadgroup --no-loadscope-reorder

.PHONY: serve install test sweep bench soak gpu-check lint openapi lock wheel

serve: install
	@exec .venv/bin/scorer serve $(ARGS)

install: .venv/.has-$(ENGINE)

test: $(DEV)
	$(PYTEST) $(ARGS)

sweep: $(DEV)
	$(PYTEST) -m sweep $(ARGS)

bench: install
	$(UV) pip install --quiet --python .venv --no-deps --require-hashes -r requirements/bench.txt
	.venv/bin/python -m tests.bench.speed $(ARGS)

soak: install
	.venv/bin/python -m tests.bench.soak $(ARGS)

gpu-check: install
	.venv/bin/python -m tests.gpu.check $(ARGS)

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m scorer.server.openapi | diff -u openapi/openapi.json - \
		|| { echo "openapi/ is out of date: run 'make openapi'"; exit 1; }

openapi: $(DEV)
	$(BIN)/python -m scorer.server.openapi > openapi/openapi.json

wheel: $(UV)
	$(UV) build --wheel

LOCK := $(UV) pip compile --quiet --generate-hashes --no-header --no-annotate \
	--python-version 3.11 --python-platform x86_64-manylinux_2_34
CPU := --extra cpu --override requirements/cpu-overrides.txt
lock: $(UV)
	$(LOCK) pyproject.toml --group install --group dev --extra ray --extra upstream $(CPU) -o requirements/dev.txt
	$(LOCK) pyproject.toml --group install $(CPU) -c requirements/dev.txt -o requirements/cpu.txt
	$(LOCK) pyproject.toml --group install --extra gpu -o requirements/gpu.txt
	printf '%s\n' onnx onnxruntime flatbuffers ml-dtypes | $(LOCK) --no-deps - -o requirements/bench.txt
	echo uv | $(LOCK) - -o requirements/uv.txt

$(UV): requirements/uv.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("scorer needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --require-hashes -r requirements/uv.txt
	@touch $@

# $(call fill,FOLDER,LOCK). Compiled bytecode takes a minute off vLLM's first start.
define fill
	@echo "Installing into $(1): about 7 GB and a few minutes, the first time"
	@test -d $(1) || $(UV) venv --quiet --python .tools/bin/python $(1)
	@rm -f $(1)/.has-*
	$(UV) pip sync --quiet --python $(1) --require-hashes --compile-bytecode $(2)
	$(UV) pip install --quiet --python $(1) --no-deps --no-build-isolation --editable .
endef

.venv/.has-$(ENGINE): requirements/$(ENGINE).txt pyproject.toml | $(UV)
	$(call fill,.venv,$<)
	@touch $@

$(DEV): requirements/dev.txt pyproject.toml | $(UV)
	$(call fill,$(DEV_VENV),$<)
	@touch $@ $(DEV_VENV)/.has-cpu
