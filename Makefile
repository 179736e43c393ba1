PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(abspath build/micropython)/bin:$(PATH)
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint generate

demo: $(VENV)/base-installed
	$(BIN)/capnoguard demo

test: $(VENV)/test-installed
	$(BIN)/pytest -n auto --dist worksteal -m 'not slow'

# The tests that run emulators, cross compilers or long simulations.
test-slow: $(VENV)/test-installed
	$(BIN)/pytest -n auto --dist worksteal -m slow

lint: $(VENV)/test-installed build/typings
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --config-file .ci/mypy-device.ini
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m capnoguard.codegen.runtime

# Needs CAPNOGUARD_DATA. The pinned libraries make the bytes repeat.
generate: $(VENV)/test-installed
	$(BIN)/python .ci/generate.py "$$CAPNOGUARD_DATA/sedation" generated

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/test-installed: pyproject.toml .ci/constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint .ci/constraints.txt --editable '.[test]'
	touch $@

# The stubs replace the standard library's, so they stay out of the environment.
build/typings: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --target $@ micropython-rp2-stubs==1.29.0.post1
