PYTHON ?= python3
BIN := .venv/bin
PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile
CORE_TESTS := tests/core tests/formats tests/vlm tests/server tests/export/test_leaks.py tests/cli/test_loop.py \
	tests/dataset/test_annotation_formats.py tests/extract/test_extracting.py

.PHONY: install demo test test-slow test-lowest lint reference gpu-check

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

install: .venv/installed

demo: .venv/installed
	$(BIN)/cap demo

test: .venv/installed
	$(BIN)/python -m pytest -q $(PARALLEL)

test-slow: .venv/installed
	$(BIN)/python -m pytest -q -m slow

# The lowest versions that pyproject.toml allows, beside the old torchao that Colab has.
.lowest/installed: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .lowest
	$(BIN)/uv pip install --quiet --python .lowest --resolution lowest-direct --editable . \
		"pytest>=8.3" "pytest-xdist>=3.6" "hypothesis>=6.120" "hdf5plugin>=5" "openai>=2" "selenium>=4.25" torchao==0.10.0
	touch $@

test-lowest: .lowest/installed
	.lowest/bin/python -m pytest -q $(PARALLEL) $(CORE_TESTS)

reference: .venv/installed
	$(BIN)/python docs/make_reference.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# Installs nothing, so that it works without a network: it takes .venv if there is one, and otherwise $(PYTHON).
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) benchmarks/gpu_check.py $(ARGS)
