PYTHON ?= python3
PORT ?= 8188
DATA ?= .host/data
WORKERS ?= 2
PINNED := .host/ComfyUI
COMFYUI ?= $(PINNED)
export COMFYUI

BIN := .venv/bin
# -P keeps this folder off sys.path, where nodes/ would hide the host's nodes.py.
RUN := $(BIN)/python -P -m concept_discovery
HOST_READY := .venv/host-$(firstword $(shell echo $(abspath $(COMFYUI)) | cksum))

.PHONY: demo test host serve lint bench workflows

demo: host
	$(RUN).demo.run

# The test models are too small to gain from threads, so each worker has one.
test: host
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile $(TESTS)

host: $(HOST_READY)

serve: host
	$(RUN).demo.server --port $(PORT) --data $(DATA)

# mypy names a package after its folder, so it reads the checkout through a link.
lint: host
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .host/lint && ln -sfn ../.. .host/lint/concept_discovery
	cd .host/lint && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p concept_discovery
	PYTHONPATH=.host/lint $(BIN)/lint-imports

bench: host
	$(RUN).benchmarks $(BENCH)

workflows: host
	$(RUN).demo.workflows

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(PINNED)/requirements.txt: | $(BIN)/python
	$(BIN)/python .ci/fetch_host.py $(PINNED)

$(HOST_READY): pyproject.toml .ci/constraints.txt $(COMFYUI)/requirements.txt | $(BIN)/python
	$(BIN)/python .ci/install.py $(COMFYUI)
	rm -f .venv/host-[0-9]* && touch $@
