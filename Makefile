# make demo [MATRIX=graph.mtx] [K=32]    tune a matrix, on the GPU if there is one
# make test                              run the quick tests
# make test-full                         run all tests; test-slow runs just those that `make test` leaves
# make test-newest                       run a few on the newest Python, NumPy and NVRTC, with no torch
# make lint                              run ruff and mypy
# make benchmark MATRICES=folder         time a folder of matrices beside cuSPARSE, or SciPy and MKL
#
# Each installs what it needs first, into $(VENV) or $(VENV)-newest.

PYTHON ?= python3
VENV ?= .venv
K ?= 32
# The torch that the tests are known to pass with. TORCH=torch takes any.
TORCH ?= torch==2.13.0
# The variable makes pyenv's shim find it, and means nothing elsewhere.
NEWEST_PYTHON ?= PYENV_VERSION=3.13 python3.13
NEWEST := $(VENV)-newest

# Handed on through the environment, so that neither make nor the shell reads a file name as code.
override MATRIX := $(value MATRIX)
override MATRICES := $(value MATRICES)
export MATRIX MATRICES K

.PHONY: demo test test-slow test-full test-newest lint benchmark

# On a GPU, cuSPARSE and its timing come through torch.
ON_GPU := $(if $(shell nvidia-smi -L 2>/dev/null | grep ^GPU),$(VENV)/installed-torch)

demo: $(VENV)/installed-cuda $(ON_GPU)
	$(VENV)/bin/python -m examples.demo --k "$$K" $${MATRIX:+-- "$$MATRIX"}

PYTEST := -m pytest -n auto --maxprocesses 8
NEWEST_TESTS := tests/codegen/test_*.py tests/io tests/matrix tests/testing tests/formats tests/cost_model tests/test_api.py tests/test_demo.py \
	tests/test_spgemm_api.py tests/test_sddmm_api.py tests/machine/test_toolkit.py tests/test_requirements.py tests/integrations/test_*.py

test: $(VENV)/installed-for-tests
	$(VENV)/bin/python $(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-for-tests
	$(VENV)/bin/python $(PYTEST) -m slow

test-full: $(VENV)/installed-for-tests
	$(VENV)/bin/python $(PYTEST)

# NVRTC 12 is what a torch for CUDA 12 brings, and ptxas 13.0 stands for the oldest driver that takes an export.
test-newest: | $(NEWEST)/bin/python
	$(NEWEST)/bin/python -m pip install --quiet --upgrade --editable ".[cuda,dev]" numpy scipy nvidia-cuda-nvrtc
	$(NEWEST)/bin/python -m pip install --quiet --no-deps "nvidia-cuda-nvrtc-cu12==12.8.*" "nvidia-cuda-nvcc==13.0.*"
	$(NEWEST)/bin/python -m pytest -W error --collect-only -qq
	$(NEWEST)/bin/python $(PYTEST) -W error $(NEWEST_TESTS)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

# The newest cuSPARSE lies apart, since torch pins an older one, and is loaded ahead of that.
CUSPARSE := $(abspath $(VENV))/cusparse/nvidia/cu13/lib
PRELOAD := LD_PRELOAD="$(CUSPARSE)/libnvJitLink.so.13:$(CUSPARSE)/libcusparse.so.12"

benchmark: $(VENV)/installed-cuda $(VENV)/installed-bench $(ON_GPU) $(if $(ON_GPU),$(VENV)/cusparse)
	$(if $(ON_GPU),$(PRELOAD)) $(VENV)/bin/python -m benchmarks speed -- "$$MATRICES"

$(VENV)/cusparse: | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --target $@ nvidia-cusparse nvidia-nvjitlink

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(NEWEST)/bin/python:
	$(NEWEST_PYTHON) -m venv $(NEWEST)

# In one step, since torch pins packages that the cuda extra also names.
$(VENV)/installed-for-tests: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[cuda,llm,pyg,dev]" "$(TORCH)"
	touch $@

$(VENV)/installed-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
