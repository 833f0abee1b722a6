# Python 3.10 to 3.12. EXTRAS=dev,ffcv adds FFCV, which needs the system packages in docs/data.md.
PYTHON ?= python3
EXTRAS ?= dev
VENV ?= .venv
BIN := $(VENV)/bin
# pinned: the newest that Composer declares. current: see current-torch.txt. The environment keeps the choice.
HAS_TORCH := $(shell cat $(VENV)/torch-choice 2>/dev/null)
TORCH ?= $(or $(HAS_TORCH),pinned)
INSTALLED := $(VENV)/installed-$(EXTRAS)-$(TORCH)
$(if $(filter-out pinned current,$(TORCH)),$(error TORCH is pinned or current; got $(TORCH)))
VERSIONS-pinned := -c constraints.txt
VERSIONS-current := -c $(VENV)/constraints-but-torch.txt --override current-torch.txt
# NVIDIA's packages for two versions of CUDA write the same files.
AFRESH := $(if $(filter-out $(TORCH),$(HAS_TORCH)),--reinstall)

.PHONY: install demo reference test test-slow test-gpu test-gpu-without-ray check-gpu lint constraints

install: $(INSTALLED)

# Without bytecode, every import and every worker's start takes twice as long.
$(INSTALLED): pyproject.toml constraints.txt current-torch.txt
	test -x $(BIN)/uv || { $(PYTHON) -m venv $(VENV) && $(BIN)/pip install --quiet -c constraints.txt uv; }
	grep -vE '^(torch|torchvision|triton|nvidia-.*)==' constraints.txt >$(VENV)/constraints-but-torch.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode $(VERSIONS-$(TORCH)) $(AFRESH) \
		-e ".[$(EXTRAS)]"
	$(if $(AFRESH),rm -f $(VENV)/installed-*)
	echo $(TORCH) >$(VENV)/torch-choice
	touch $@

demo: install
	$(BIN)/python examples/digits.py

# One thread each, or the processes would take the cores from one another.
IN_PARALLEL := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
test: install
	$(IN_PARALLEL) -m "not slow and not thorough"

test-slow: install
	$(IN_PARALLEL) -m "slow or thorough"

# These two fail where there is no GPU. The second installs nothing, and runs on $(PYTHON) as it is.
GPU_TESTS := THAWTUNE_NEEDS_GPU=1 PYTHONPATH=$(CURDIR)
test-gpu: install
	$(GPU_TESTS) $(BIN)/pytest -m gpu tests/gpu

test-gpu-without-ray:
	$(GPU_TESTS) $(PYTHON) -m pytest -m gpu tests/gpu --ignore tests/gpu/test_sweeps.py

# All that can be checked and timed on a GPU without Ray or a network.
check-gpu: test-gpu-without-ray
	PYTHONPATH=$(CURDIR) $(PYTHON) benchmarks/gpu.py --without-ray --random-weights

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

reference: install
	$(BIN)/python docs/api_reference.py >docs/api.md

constraints: install
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --all-extras --no-header --no-annotate \
		-o constraints.txt pyproject.toml
