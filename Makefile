# make demo [VIDEO=path]   track the built-in clip, or your own video, camera index or folder
# make test                the suite: on the CPU, on the kernel emulator, and on the GPU if there is one
# make bench [IMAGES=dir] [VIDEO=file] [PUBLISH=1]
#                          time the library beside OpenCV, into build/bench/; PUBLISH updates docs/
# make lint                ruff, mypy and import-linter
# make sanitize            the kernels under compute-sanitizer; needs a GPU and the CUDA toolkit
# make soak                8 threads and 200,000 frames against the serial results; needs a GPU
# make notebooks           execute the notebooks and store their outputs
#
# As near to users' machines as this one gets; docs/contributing.md has what each proves:
# make test-turing         the GPU suite as the oldest NVRTC builds it for the oldest cards
# make test-small-gpu      the GPU suite on 8 multiprocessors, and the longest launches there
# make test-oldest         the CPU suite on the oldest Python and packages that we allow
# make test-newest         the same on the newest
# make test-wine           the command's tests on a Windows Python, under Wine
# make test-install        the README's example and the command, from a wheel and a git URL

PYTHON ?= python3
BIN := .venv/bin
INSTALLER ?= $(BIN)/pip install -q

# nvidia-smi names the newest CUDA that the driver runs. Set CUDA=12, CUDA=13 or CUDA= to overrule it.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]*Version *: *\([0-9]*\).*/\1/p' | \
	awk 'NR == 1 && $$1 >= 12 { print ($$1 > 12 ? 13 : 12) }')
EXTRA := $(if $(CUDA),cuda$(CUDA))
RUNNABLE := .venv/.runnable-$(EXTRA)
TESTABLE := .venv/.testable-$(EXTRA)
BENCH_RUN := build/bench/run.json
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8
# The folder's sitecustomize.py puts the stand-in into every process that a test starts.
GPU_SUITE := PYTHONPATH="$$PWD/tests/platforms/site$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTEST) -k "cuda"
# The first release of CUDA 12, which the `cuda12` extra allows. It is for x86-64 only.
NVRTC_FOLDER := $(if $(filter x86_64,$(shell uname -m)),.venv/oldest-nvrtc)

# Paths reach the commands through the environment, unexpanded, so that any character is safe.
unexport VIDEO IMAGES
export GIVEN_VIDEO := $(value VIDEO)
export GIVEN_IMAGES := $(value IMAGES)
# A shell leaves the ~ of NAME=~/path alone.
HOME_PATH = case "$$path" in "~/"*) path="$$HOME/$${path\#??}";; esac

.PHONY: demo test bench lint sanitize soak notebooks
.PHONY: test-turing test-small-gpu test-oldest test-newest test-wine test-install

demo: $(RUNNABLE)
ifeq ($(value VIDEO),)
	$(BIN)/feature-tracker demo
else
	@path="$$GIVEN_VIDEO"; $(HOME_PATH); \
	$(BIN)/feature-tracker track -o tracks.npz --video overlay.mp4 -- "$$path"
endif

test: $(TESTABLE) $(NVRTC_FOLDER)
	$(PYTEST)

# A benchmark that fails still leaves the others their report.
bench: $(TESTABLE)
	@mkdir -p $(dir $(BENCH_RUN)) && rm -f $(BENCH_RUN)
	@path="$$GIVEN_VIDEO"; $(HOME_PATH); video="$$path"; path="$$GIVEN_IMAGES"; $(HOME_PATH); \
	$(BIN)/python -m pytest -q -rfEs tests/benchmarks $${path:+"--images=$$path"} $${video:+"--video=$$video"} \
		--benchmark-json=$(BENCH_RUN) --benchmark-columns=median,iqr,rounds --benchmark-time-unit=us; \
	status=$$?; \
	$(BIN)/python -m tests.benchmarks.report $(BENCH_RUN) $(if $(filter 1,$(PUBLISH)),--publish) && exit $$status

lint: $(TESTABLE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy examples
	$(BIN)/lint-imports --no-cache --no-logo

# cuda-bindings probes for newer driver symbols as it loads, which would count as API errors.
sanitize: $(TESTABLE)
	for tool in memcheck racecheck initcheck synccheck; do \
		compute-sanitizer --tool $$tool --error-exitcode 1 --report-api-errors no \
			$(BIN)/python -m pytest -q --isolate tests/runtime/test_every_kernel.py -k cuda || exit; \
	done

soak: $(TESTABLE)
	$(BIN)/python -m tests.soak

notebooks: $(TESTABLE)
	$(BIN)/python -m notebooks.refresh

test-turing: $(TESTABLE) $(NVRTC_FOLDER)
	STAND_IN=turing $(GPU_SUITE)

test-small-gpu: $(TESTABLE)
	STAND_IN=small $(GPU_SUITE)
	$(BIN)/python -m tests.benchmarks.longest_launches

test-oldest test-newest: test-%: $(TESTABLE)
	tests/platforms/versions.sh $*

test-wine: $(TESTABLE)
	tests/platforms/wine.sh

test-install: $(TESTABLE)
	tests/platforms/install.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/oldest-nvrtc: | $(BIN)/pip
	$(INSTALLER) --no-deps --target $@ nvidia-cuda-nvrtc-cu12==12.0.76

$(RUNNABLE): pyproject.toml | $(BIN)/pip
	$(INSTALLER) -e ".$(if $(EXTRA),[$(EXTRA)])"
	@touch $@

$(TESTABLE): pyproject.toml | $(BIN)/pip
	$(INSTALLER) -e ".[dev,$(or $(EXTRA),nvrtc)]"
	@touch $@ $(RUNNABLE)
