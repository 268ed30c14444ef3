# Every target sets up what it needs in $(VENV). docs/contributing.md describes them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 4 $(PYTEST_FLAGS)
export PATH := $(BIN):$(PATH)

CYTHON := $(shell find marlcore/_ext -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')
STUBBED := $(subst /,.,$(basename $(shell find marlcore/_ext -name '*.pyi')))
HEADERS := $(shell find marlcore/_ext -name '*.h' -o -name '*.c')
#: The tests that run compiled code in ways of their own.
OF_COMPILED_CODE := tests/engine tests/compiled/test_*.py tests/compiled/jit/test_safety.py \
	tests/games tests/wrappers/test_*.py \
	tests/python_envs/test_protocols.py tests/rollouts tests/python_envs/test_costs.py \
	tests/wrappers/remote/test_remote_codec.py tests/training/test_kernels.py \
	tests/compiled/jit/test_objects.py

.PHONY: demo build test test-all test-release lint dist sanitize sanitize-threads cross bench docs
.PHONY: test-arm test-trainers test-smac test-pymarl test-xuance test-smax test-reports
.PRECIOUS: $(VENV)/has-%

demo: build
	$(BIN)/marlcore demo

build: $(VENV)/built

test: build $(VENV)/has-test
	$(PYTEST) -m "not heavy and not release and not long"

test-all: test $(VENV)/has-trainers dist
	$(PYTEST) -m "long and not heavy and not release"
	$(PYTEST) -m heavy --dist loadfile

test-release: build $(VENV)/has-test $(VENV)/has-zoo dist
	$(PYTEST) -m release

# These run other people's packages, each with the Python of an environment that has it.
given = $(or $($(1)),$(error set $(1); see docs/contributing.md))

test-trainers:
	$(call given,TRAINER_PYTHON) -m pytest --quiet tests/other_trainers/check_$(call given,TRAINER).py

test-smac:
	$(call given,SMAC_PYTHON) tests/support/smac_package_check.py

test-pymarl:
	$(call given,PYMARL_PYTHON) tests/support/pymarl_check.py $(PYMARL) $(EPYMARL)

test-smax: build $(VENV)/has-test
	JAXMARL_PYTHON=$(call given,JAXMARL_PYTHON) JAXMARL_01=$(call given,JAXMARL_01) \
		$(PYTEST) -m release tests/games/smax

test-reports: build $(VENV)/has-test
	RLIABLE_PYTHON=$(call given,RLIABLE_PYTHON) $(PYTEST) tests/studies/check_peers.py

test-xuance:
	$(call given,XUANCE_PYTHON) tests/support/xuance_check.py

lint: build $(VENV)/has-lint $(VENV)/has-test
	ruff check
	ruff format --check --exclude '*.md'
	cython-lint $(CYTHON)
	mypy
	$(BIN)/python -m mypy.stubtest --concise --ignore-missing-stub --mypy-config-file pyproject.toml \
		--allowlist tests/data/stub_exceptions.txt $(STUBBED)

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
	ln -sfn ../../tests ../../docs ../../examples ../../pyproject.toml build/$(2)
	cd build/$(2) && ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1:die_after_fork=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=lib$(2).so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(PYTEST) --timeout 600 -m "not heavy and not release" $(3)
endef

# The soak is left out, since AddressSanitizer holds freed memory back.
sanitize: $(VENV)/has-test
	$(call sanitized,address$(comma)undefined,asan,$(OF_COMPILED_CODE) -k "not soak")

sanitize-threads: $(VENV)/has-test
	$(call sanitized,thread,tsan,tests/compiled/test_engine.py tests/engine/test_snapshots.py -k "not fork")

comma := ,

# Builds for aarch64. It needs Debian's gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
ARM_SUFFIX = $(shell $(BIN)/python -c "import sys; print('.cpython-%d%d-aarch64-linux-gnu.so' % sys.version_info[:2])")
cross: $(VENV)/has-demo
	CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" SETUPTOOLS_EXT_SUFFIX=$(ARM_SUFFIX) \
		$(BIN)/python setup.py --quiet build --build-lib build/aarch64 --build-temp build/aarch64-objects

# Runs that build under qemu-user. ARM_PYTHON is an aarch64 Python of the same version.
# Two tests are left out, since qemu-user can start neither a worker nor a thread after a fork.
ARM_TESTS ?= tests/release/test_seeded_results.py tests/rollouts tests/compiled/test_engine.py \
	-k "not after_a_fork and not overlapped_parts_give"
test-arm: cross
	ln -sfn ../../tests ../../docs ../../examples ../../pyproject.toml build/aarch64
	cd build/aarch64 && qemu-aarch64 -L /usr/aarch64-linux-gnu $(call given,ARM_PYTHON) \
		-m pytest --quiet --timeout 1200 -m "not heavy and not release" $(PYTEST_FLAGS) $(ARM_TESTS)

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
$(VENV)/has-trainers $(VENV)/has-peers $(VENV)/has-zoo: $(VENV)/has-torch

$(VENV)/built: setup.py $(CYTHON) $(HEADERS) | $(VENV)/has-demo
	@echo "Compiling; the first time takes a minute or two."
	$(BIN)/python setup.py --quiet build_ext --inplace
	[ -e $@ ] || MARLCORE_BUILT=1 PYTHONWARNINGS=ignore $(PIP) --no-build-isolation --no-deps --editable .
	touch $@
