# Each target sets up what it needs: Debian packages from mk/packages, Python packages in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint
test: lint packages-test
	$(BIN)/pytest -q -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# packages-NAME installs what mk/packages/NAME*.txt list.
packages-%:
	@mk/install-packages mk/packages/$**.txt

.venv/installed: pyproject.toml | packages-base
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

include $(wildcard mk/*.mk)
