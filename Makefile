PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint verify bench lock

demo: .venv/.dev  ## train a Crazyflie policy, compile it, and fly the firmware in HIL
	$(BIN)/alula demo

test: lint
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

verify: .venv/.dev  ## the long checks: about an hour on two cores
	$(BIN)/pytest -m slow
	$(BIN)/python benchmarks/policies.py

bench: .venv/.bench  ## speeds beside the peers; DEVICE=cuda for a GPU
	$(BIN)/python benchmarks/simulator.py --device $(or $(DEVICE),cpu)
	$(BIN)/python benchmarks/learners.py --device $(or $(DEVICE),cpu)
	$(BIN)/python benchmarks/network.py

lock: .venv/.bench  ## record the installed versions
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,$*]"
	touch $@

$(BIN)/python:
	scripts/system-packages
	$(PYTHON) -m venv .venv
