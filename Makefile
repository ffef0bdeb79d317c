PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find csrc -type f)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo docs test benchmark gpu-check lint format

install: .venv/built

demo: .venv/built
	$(BIN)/mcg demo

test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

gpu-check: .venv/dev
	$(BIN)/python -m tests.gpu.check

benchmark: .venv/dev
	$(BIN)/pytest --benchmark

docs: .venv/dev
	$(BIN)/mkdocs build --strict

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

# The build uses this environment's torch, so that torch is downloaded once.
.venv/tools:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "torch>=2.11" torchvision "setuptools>=77" ninja pybind11
	touch $@

.venv/built: .venv/tools pyproject.toml setup.py $(NATIVE)
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

.venv/dev: .venv/tools pyproject.toml setup.py $(NATIVE)
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[dev,deepspeed]"
	touch .venv/built $@
