# Each target does its own set-up: system packages on Debian or Ubuntu, and .venv.
BIN := .venv/bin

.PHONY: demo test lint setup setup-tests

demo: setup
	$(BIN)/tinyseg convert --board stm32h7

# The tests run in parallel already, and PyTorch's threads would only wait on one another.
test: setup-tests
	PATH="$$PATH:$(CURDIR)/$(BIN)" OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4

lint: setup-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup:
	@sh scripts/setup.sh

setup-tests:
	@sh scripts/setup.sh tests
