# make demo [MATRIX=graph.mtx] [K=32]    tune a matrix, on the GPU if there is one
# make test                              run the tests
# make lint                              run ruff and mypy
# make benchmark MATRICES=folder         time a folder of matrices beside cuSPARSE, or SciPy and MKL
#
# Each installs what it needs into $(VENV) first.

PYTHON ?= python3
VENV ?= .venv
K ?= 32

# Handed on through the environment, so that neither make nor the shell reads a file name as code.
override MATRIX := $(value MATRIX)
override MATRICES := $(value MATRICES)
export MATRIX MATRICES K

.PHONY: demo test lint benchmark

# On a GPU, cuSPARSE and its timing come through torch.
ON_GPU := $(if $(shell nvidia-smi -L 2>/dev/null | grep ^GPU),$(VENV)/installed-torch)

demo: $(VENV)/installed-cuda $(ON_GPU)
	$(VENV)/bin/python -m examples.demo --k "$$K" $${MATRIX:+-- "$$MATRIX"}

test: $(VENV)/installed-cuda $(VENV)/installed-llm $(VENV)/installed-dev
	$(VENV)/bin/python -m pytest -n auto --maxprocesses 8

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

benchmark: $(VENV)/installed-cuda $(VENV)/installed-bench $(ON_GPU)
	$(VENV)/bin/python -m benchmarks speed -- "$$MATRICES"

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@
