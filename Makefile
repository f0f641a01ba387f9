PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
DEMO_RUN ?= runs/demo

.PHONY: setup demo test test-slow lint install-check pins

setup: $(READY)

$(READY): pyproject.toml requirements/pinned.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else \
		"error: w2l needs Python 3.11 to 3.13; run make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements/pinned.txt --editable '.[dev]'
	@# librosa compiles its helpers on first use. Let that be part of the install.
	$(BIN)/python -c 'import librosa.filters, librosa.feature.spectral'
	touch $@

demo: setup
	$(BIN)/python train.py run_dir=$(DEMO_RUN)
	$(BIN)/python export.py run_dir=$(DEMO_RUN)
	$(BIN)/w2l evaluate $(DEMO_RUN)/export/u8.tflite data/test.jsonl
	$(BIN)/w2l transcribe $(DEMO_RUN)/export/u8.tflite data/test/espeak-max-07.opus
	@echo "Watch the ranges move (Custom Scalars tab): $(BIN)/tensorboard --logdir $(DEMO_RUN)"

test: setup
	$(BIN)/python -m pytest -m "not slow" --numprocesses auto --maxprocesses 4 --dist loadfile

test-slow: setup
	$(BIN)/python -m pytest -m slow --numprocesses auto --maxprocesses 4 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install-check:
	PYTHON=$(PYTHON) bash .ci/install-check

# Needs uv. Add UPGRADE=--upgrade to move to newer versions.
pins:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 $(UPGRADE) \
		--no-header --no-annotate --quiet --output-file requirements/pinned.txt
