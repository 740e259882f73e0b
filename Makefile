PYTHON ?= python3
BIN := .venv/bin
# Files go in their own order: xdist's would leave those of a few slow tests for the end.
ON_TWO_CORES := -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: setup demo screenshot landmarks site test quick lint docs bench faults gpu oldest architectures

setup: .venv/.installed

demo: setup
	$(BIN)/studyc run studies/demo.yaml

screenshot: demo
	chromium --headless --no-sandbox --hide-scrollbars --window-size=1280,1440 --virtual-time-budget=20000 \
		--screenshot=docs/images/report.png runs/demo/report/index.html

landmarks: setup
	$(BIN)/python -m benchmarks.landmarks

site: setup
	$(BIN)/zensical build --strict

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest $(ON_TWO_CORES)

quick: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest $(ON_TWO_CORES) -m "not slow and not hub"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python docs/generate.py

bench: setup .venv-bench/.installed
	.venv-bench/bin/python -m benchmarks.model_speed
	.venv-bench/bin/python -m benchmarks.patch_speed
	.venv-bench/bin/python -m benchmarks.das_speed
	.venv-bench/bin/python -m benchmarks.statistics_speed
	.venv-bench/bin/python -m benchmarks.scaling
	.venv-bench/bin/python -m benchmarks.sweep_speed
	$(BIN)/python -m benchmarks.circuit_speed
	.venv-bench/bin/python -m benchmarks.circuit_speed --peer
	$(BIN)/python -m benchmarks.robust_speed
	$(BIN)/python -m benchmarks.generation_speed
	$(BIN)/python -m benchmarks.token_speed
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.estimates
	$(BIN)/python -m benchmarks.word_speed
	$(BIN)/python -m benchmarks.patch_memory
	$(BIN)/python -m benchmarks.logistic_speed
	$(BIN)/python -m benchmarks.cluster_speed

faults: setup
	$(BIN)/python -m benchmarks.kills
	$(BIN)/python -m benchmarks.oversized

architectures: setup
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.architectures --write

# Installs and downloads nothing. DEVICE=cpu or DEVICE=simulated tries it without a GPU.
DEVICE ?= gpu
AT_HAND := $(if $(wildcard .venv/.installed),$(BIN)/python,$(PYTHON))
gpu:
	HF_HUB_OFFLINE=1 $(AT_HAND) -m pytest tests/devices tests/models -m "not hub" --device $(DEVICE)
	HF_HUB_OFFLINE=1 $(AT_HAND) -m benchmarks.device_speed --device $(DEVICE:simulated=cpu)

oldest: .venv-oldest/.installed
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest $(ON_TWO_CORES)

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# Every lower bound in pyproject.toml, as an exact version. Tools for development stay free.
.venv-oldest/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	grep -v -e '^dev' -e '^bench' -e '^requires' pyproject.toml | grep -oE '[a-z0-9.-]+>=[0-9.]+' \
		| sed 's/>=/==/' > .venv-oldest/constraints.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/constraints.txt --editable ".[dev]"
	touch $@

# TransformerLens needs an older transformers than the tests pin, so it has its own environment.
.venv-bench/.installed: pyproject.toml benchmarks/constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --constraint benchmarks/constraints.txt --editable ".[bench]"
	touch $@
