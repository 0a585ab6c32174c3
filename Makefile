# Each target sets up what it needs in .venv. ARGS goes to the command, as in `make bench ARGS="run long rope"`.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export XQAJIT_CACHE_DIR ?= $(CURDIR)/cache/kernels

# 12 or 13 by the driver, and empty without a GPU.
CUDA := $(shell $(PYTHON) -I -S xqajit/runtime/devices.py | $(PYTHON) -c \
	'import json, sys; d = json.load(sys.stdin); print(min(d["cuda_version"] // 1000, 13) if d["archs"] else "")')

# torch needs CUDA 13 from 2.11 on. Without a GPU we stay on the release that CI tests.
TORCH_12 := torch<2.11
TORCH_13 := torch
TORCH_ := torch==2.13.0
TORCH := $(TORCH_$(CUDA))

PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist loadfile

# FlashInfer runs ninja, which is in the venv.
BENCHMARK := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m benchmarks

.DELETE_ON_ERROR:
.PHONY: demo docs test-fast test test-slow test-cuda12 test-vllm test-sglang test-pinned lint gpu-check wheels bench

demo: $(VENV)/demo$(CUDA).ready
	$(BIN)/python examples/demo.py

# The loop for a contributor: the structure's rules, the docs, the engine, and a few kernels against float64.
FAST := tests/test_imports.py tests/test_structure.py tests/test_docs.py::test_links \
	tests/test_docs.py::test_the_api_page_says_what_the_docstrings_say \
	tests/jit/test_engine.py tests/jit/test_source_map.py tests/runtime/test_dispatch.py \
	tests/attention/test_arguments.py tests/attention/test_declared_features.py tests/attention/test_decode.py \
	tests/attention/test_sparse.py tests/append tests/merge tests/indexer/test_scores.py
test-fast: $(VENV)/test$(CUDA).ready
	$(PYTEST) -m "not slow" --exitfirst --failed-first $(or $(ARGS),$(FAST))

test: $(VENV)/test$(CUDA).ready
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/test$(CUDA).ready
	$(PYTEST) -m slow $(ARGS)

# The oldest NVRTC that we support, with the cu12 extra.
test-cuda12: $(VENV)-cuda12/ready
	$(VENV)-cuda12/bin/python -c 'from xqajit.jit import nvrtc; assert nvrtc.version().startswith("12.8")'
	$(VENV)-cuda12/bin/python examples/demo.py
	$(VENV)-cuda12/bin/python -m pytest -m "not slow" \
		tests/runtime/test_compiled_code.py tests/runtime/test_double.py tests/attention/test_properties.py

# vLLM's own engine and server on its CPU platform, with attention on the emulator. Each rank imports vLLM again, so
# the bytecode is kept.
test-vllm: $(VENV)-vllm/ready
	PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX="$(abspath $(VENV)-vllm)/bytecode" \
		OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(VENV)-vllm/bin/python -m pytest tests/vllm $(ARGS)

# SGLang's, in the same way. Its tests keep it to the loopback interface.
test-sglang: $(VENV)-sglang/ready
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(VENV)-sglang/bin/python -m pytest tests/sglang $(ARGS)

# The releases that servers pin, each laid over the test environment. FlashInfer is only read, for its signatures.
PINNED := transformers-5.19.0 transformers-5.20.2 flashinfer_python-0.7.2.post1
test-pinned: $(VENV)/test$(CUDA).ready $(PINNED:%=$(VENV)-pinned/%/ready)
	PYTHONPATH=$(VENV)-pinned/transformers-5.19.0 $(BIN)/python -m pytest -m "not slow" \
		tests/integrations/test_transformers*.py \
		tests/models/test_read_model.py tests/models/test_stated_values.py tests/models/test_wrappers.py \
		-k "not compiles and not reads_the_device"
	PYTHONPATH=$(VENV)-pinned/transformers-5.20.2:$(VENV)-pinned/flashinfer_python-0.7.2.post1 $(BIN)/python -m pytest \
		tests/integrations/test_transformers*.py tests/integrations/test_flashinfer.py -k "static or batching or signature"

lint: $(VENV)/test$(CUDA).ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Rewrites docs/api.md from the docstrings.
docs: $(VENV)/demo$(CUDA).ready
	$(BIN)/python docs/make_api.py

gpu-check: $(VENV)/test$(CUDA).ready $(if $(CUDA),$(VENV)/bench$(CUDA).ready)
	$(BENCHMARK).gpu_check $(ARGS)

# For the GPU check on a machine without a network.
wheels:
	$(PYTHON) -m benchmarks.wheels $(ARGS)

bench: $(VENV)/bench$(CUDA).ready
	$(BENCHMARK) $(ARGS)

$(BIN)/python $(VENV)-cuda12/bin/python $(VENV)-vllm/bin/python $(VENV)-sglang/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

$(VENV)/demo$(CUDA).ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(CUDA:%=[cu%])"
	touch $@

# CuPy is there without a GPU too, since the tests run it on a double.
$(VENV)/test$(CUDA).ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[test,lint,cu$(or $(CUDA),13)]"
	touch $@

$(VENV)/bench$(CUDA).ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[bench$(CUDA:%=,peers,cu%)]"
	touch $@

$(VENV)-cuda12/ready: pyproject.toml | $(VENV)-cuda12/bin/python
	$(VENV)-cuda12/bin/python -m pip install --quiet pytest "cuda-python==12.8.*" "cuda-toolkit==12.8.*" --editable ".[cu12]"
	touch $@

$(VENV)-vllm/ready: pyproject.toml tests/vllm/requirements.txt | $(VENV)-vllm/bin/python
	$(VENV)-vllm/bin/python -m pip install --quiet --no-compile "$(TORCH_)" -r tests/vllm/requirements.txt --editable .
	$(VENV)-vllm/bin/python -m pip install --quiet --no-compile --no-deps \
		"vllm==0.33.*" compressed-tensors==0.17.0 xgrammar==0.2.8 apache-tvm-ffi==0.1.11
	touch $@

$(VENV)-sglang/ready: pyproject.toml tests/sglang/requirements.txt | $(VENV)-sglang/bin/python
	$(VENV)-sglang/bin/python -m pip install --quiet --no-compile "$(TORCH_)" -r tests/sglang/requirements.txt --editable .
	$(VENV)-sglang/bin/python -m pip install --quiet --no-compile --no-deps \
		sglang==1.0.1 compressed-tensors==0.18.0 xgrammar==0.2.9 gguf
	touch $@

$(VENV)-pinned/%/ready: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --upgrade --target $(@D) "$(subst -,==,$*)"
	touch $@
