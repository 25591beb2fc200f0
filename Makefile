PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO := build/demo
WINDOWS_MODULES := $(addprefix tracetool/system/,windows.py layer_registration.py transport/pipes.py) --follow-imports silent

# The tests start hundreds of interpreters, which would each compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-apps test-browser test-install fuzz-parsers bench lint wheels clean

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml CMakeLists.txt $(wildcard codegen/*.py tracetool/capture/layer/*)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/tracetool capture --device lavapipe -o $(DEMO)/ncnn.zip --force -- $(BIN)/python tests/apps/ncnn_gemm.py
	$(BIN)/tracetool info $(DEMO)/ncnn.zip
	$(BIN)/tracetool replay --device lavapipe $(DEMO)/ncnn.zip
	$(BIN)/python examples/change_one_value.py $(DEMO)/ncnn.zip $(DEMO)/changed.zip 1234
	$(BIN)/tracetool replay --device lavapipe $(DEMO)/changed.zip; test $$? = 1
	$(BIN)/tracetool replay --device lavapipe traces/nvidia/tiled

test: setup
	$(BIN)/pytest -n auto -m 'not (apps or browser or install)'

test-apps: setup
	$(BIN)/pip install --quiet --editable '.[dev,apps]'
	$(BIN)/pytest -m apps

test-browser: setup
	$(BIN)/pytest -m browser

test-install: setup
	$(BIN)/pytest -m install

FUZZ_SECONDS ?= 60
fuzz-parsers: setup
	$(BIN)/pip install --quiet atheris
	for target in manifest array archive spirv shader stream; do \
	  $(BIN)/python tests/fuzzing/run.py $$target -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

bench: setup
	$(BIN)/pip install --quiet --editable '.[dev,apps]'
	$(BIN)/python benchmarks/run.py $(BENCH)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 $(WINDOWS_MODULES)

wheels: setup
	$(BIN)/python release/wheels.py $(TARGETS)

clean:
	rm -rf .venv build dist tracetool/_built
