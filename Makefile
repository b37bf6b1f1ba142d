PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench gpu test-install test-slurm catalogue

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[all,dev,bench]'
	touch $@

demo: install
	$(BIN)/pmdg demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PACS=FOLDER measures the goals on the real images instead of made-up ones.
bench: install
	$(BIN)/python benchmarks/goals.py $(if $(PACS),--pacs $(PACS))
	$(BIN)/python benchmarks/interfaces.py

gpu: install
	sh scripts/gpu.sh $(if $(PACS),--pacs $(PACS))

test-install:
	PYTHON=$(PYTHON) sh scripts/check_install.sh

test-slurm: install
	PATH="$(abspath $(BIN)):$$PATH" bash tests/slurm/run.sh

# Rewrites what is generated from the declarations of algorithms, transforms and settings.
catalogue: install
	$(BIN)/python scripts/write_catalogue.py
	$(BIN)/python scripts/write_options.py
