PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PEERS ?= $(abspath $(VENV))/peers
# glibc is told to keep freed tensors, because faulting their pages in again is slow in a virtual machine.
# Bytecode is kept, because many tests start a new Python.
PYTEST := PATH="$$PATH:$(PEERS)/bin" OMP_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=2147483648 \
  PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test quick lint gpu-check peers

demo: $(VENV)/.demo
	$(BIN)/ncedge demo

test: $(VENV)/.test peers
	$(PYTEST)

# Under two minutes, for use between commits.
quick: $(VENV)/.test
	$(PYTEST) -m "not slow"

# Chromium, a broker, a PLC's client and a camera's stream. Tests go on without one that cannot be installed.
peers: | $(BIN)/pip
	-tests/install-peers.sh "$(PEERS)"

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `ncedge gpu-check` on the demo's bundle, then the hardware tests. It needs an x86 machine with an NVIDIA GPU and
# the CUDA toolkit, and gets its own environment, because onnxruntime-gpu cannot be installed beside onnxruntime.
gpu-check:
	$(PYTHON) -m venv $(VENV)-gpu
	$(VENV)-gpu/bin/pip install -e ".[train,gpu,dev]"
	$(VENV)-gpu/bin/ncedge demo
	$(VENV)-gpu/bin/ncedge gpu-check ncedge-demo/bundle -o ncedge-demo/gpu.json
	$(VENV)-gpu/bin/pytest -m gpu tests/runtime

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[train,cpu]"
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[train,cpu,rtx,station,genicam,opcua,ethernet-ip,s7,gpio,dev]"
	touch $@ $(VENV)/.demo
