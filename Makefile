# Every target sets up what it needs in $(VENV). docs/contributing.md describes them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 $(PYTEST_FLAGS)
export PATH := $(BIN):$(PATH)

CYTHON := $(shell find marlcore/_ext -name '*.pyx' -o -name '*.pxd')
HEADERS := $(shell find marlcore/_ext -name '*.h')
#: The tests that run compiled code in ways of their own.
OF_COMPILED_CODE := tests/engine tests/compiled tests/games tests/wrappers/test_*.py \
	tests/python_envs/test_protocols.py

.PHONY: demo build test test-all test-release lint dist sanitize sanitize-threads cross bench docs
.PRECIOUS: $(VENV)/has-%

demo: build
	$(BIN)/marlcore bench mpe2.simple_spread_v4:parallel_env

build: $(VENV)/built

test: build $(VENV)/has-test
	$(PYTEST) -m "not heavy and not release"

test-all: test $(VENV)/has-trainers dist
	$(PYTEST) -m heavy --dist loadfile

test-release: build $(VENV)/has-test dist
	$(PYTEST) -m release

lint: $(VENV)/has-lint $(VENV)/has-test
	ruff check
	ruff format --check --exclude '*.md'
	cython-lint $(CYTHON)
	mypy

# `build` makes the wheel from the sdist. On Linux, auditwheel checks it and gives it its tag.
dist: $(VENV)/has-dist
	rm -rf dist
	$(BIN)/python -m build --quiet
ifeq ($(shell uname),Linux)
	auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl
endif

# $(call sanitized,SANITIZERS,RUNTIME,TESTS). Python is not instrumented, so the runtime is
# preloaded; libstdc++ with it, or the runtime cannot intercept the exceptions of C++ extensions.
define sanitized
	MARLCORE_SANITIZE=$(1) $(BIN)/python setup.py --quiet build \
		--build-lib build/$(2) --build-temp build/$(2)-objects
	ln -sfn ../../tests ../../pyproject.toml build/$(2)
	cd build/$(2) && ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1:die_after_fork=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=lib$(2).so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(PYTEST) --timeout 600 -m "not heavy and not release" $(3)
endef

sanitize: $(VENV)/has-test
	$(call sanitized,address$(comma)undefined,asan,$(OF_COMPILED_CODE))

sanitize-threads: $(VENV)/has-test
	$(call sanitized,thread,tsan,tests/compiled/test_engine.py tests/engine/test_snapshots.py -k "not fork")

comma := ,

# Compiles, but neither links nor runs. Debian's package is gcc-aarch64-linux-gnu.
cross: $(VENV)/has-demo
	CC=aarch64-linux-gnu-gcc LDSHARED=true $(BIN)/python setup.py --quiet build_ext \
		--build-lib build/aarch64 --build-temp build/aarch64-objects
	find build/aarch64-objects -name '*.o' | xargs aarch64-linux-gnu-size

bench: build $(VENV)/has-test $(VENV)/has-trainers $(VENV)/has-peers
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

docs: $(VENV)/has-docs
	mkdocs build --strict --quiet

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'

# One of the dependency groups in pyproject.toml.
$(VENV)/has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(PIP) --group $*
	touch $@

# On its own and first, or the trainers choose the newest torch.
$(VENV)/has-trainers $(VENV)/has-peers: $(VENV)/has-torch

$(VENV)/built: setup.py $(CYTHON) $(HEADERS) | $(VENV)/has-demo
	if [ -e $@ ]; then $(BIN)/python setup.py --quiet build_ext --inplace; \
	else $(PIP) --no-build-isolation --no-deps --editable .; fi
	touch $@
