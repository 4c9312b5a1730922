PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo field test lint verify bench lock

demo: .venv/.dev  ## train a Crazyflie policy, compile it, and fly the firmware in HIL
	$(BIN)/alula demo

FIELD ?= .venv-field
field:  ## the light install, for flying and reports: no torch, Genesis or TVM
	$(PYTHON) -m venv "$(FIELD)"
	"$(FIELD)/bin/pip" install --quiet --constraint constraints.txt --requirement requirements-field.txt
	"$(FIELD)/bin/pip" install --quiet --no-deps .
	@echo "Ready: $(FIELD)/bin/alula"

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

verify: .venv/.dev  ## the long checks: a few hours on two cores
	$(BIN)/pytest -m slow
	$(BIN)/python benchmarks/policies.py
	$(BIN)/python benchmarks/tracking.py
	$(BIN)/python benchmarks/racing.py

bench: .venv/.bench  ## speeds beside the peers; DEVICE=cuda for a GPU, and MODULE=DIR to time `alula fly`
	$(BIN)/python benchmarks/simulator.py --device $(or $(DEVICE),cpu)
	$(BIN)/python benchmarks/learners.py --device $(or $(DEVICE),cpu)
	$(BIN)/python benchmarks/off_policy.py
	$(BIN)/python benchmarks/network.py
	$(BIN)/python benchmarks/compiler.py
	$(BIN)/python benchmarks/workbench.py overhead
	$(BIN)/python benchmarks/workbench.py sweep
	$(if $(MODULE),$(BIN)/python benchmarks/field.py "$(MODULE)")

lock: .venv/.bench  ## record the installed versions
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,$*]"
	touch $@

$(BIN)/python:
	scripts/system-packages
	$(PYTHON) -m venv .venv
