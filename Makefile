PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint docs bench faults

setup: .venv/.installed

demo: setup
	$(BIN)/studyc run studies/quickstart.yaml

test: lint
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python docs/generate.py

bench: setup .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks.model_speed
	.venv-bench/bin/python -m benchmarks.statistics_speed
	.venv-bench/bin/python -m benchmarks.scaling
	.venv-bench/bin/python -m benchmarks.sweep_speed
	$(BIN)/python -m benchmarks.cluster_speed

faults: setup
	$(BIN)/python -m benchmarks.kills
	$(BIN)/python -m benchmarks.oversized

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# TransformerLens needs an older transformers than the tests pin, so it has its own environment.
.venv-bench/.installed: pyproject.toml benchmarks/constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --constraint benchmarks/constraints.txt --editable ".[bench]"
	touch $@
