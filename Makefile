# Each target does its own set-up: system packages on Debian or Ubuntu, and .venv.
BIN := .venv/bin

.PHONY: demo test lint setup

demo: setup
	$(BIN)/tinyseg convert --board stm32h7

test: setup
	$(BIN)/pytest -n auto --maxprocesses 4

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup:
	@sh scripts/setup.sh
