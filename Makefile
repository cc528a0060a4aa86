PYTHON ?= python3
BIN := .venv/bin
PARALLEL := --numprocesses 2 --dist loadfile
export ORT_DISABLE_TELEMETRY := 1

.PHONY: install install-lowest demo test test-long test-lowest lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "Python 3.10 or later is needed. Try: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

install-lowest: .venv-lowest/installed

.venv-lowest/installed: pyproject.toml constraints.txt .ci/install-lowest .ci/lowest.py
	.ci/install-lowest
	touch $@

demo: install
	$(BIN)/vehicle-hil demo $(if $(DATA),--data "$(DATA)")

test: install
	DATA="$(DATA)" $(BIN)/pytest $(PARALLEL) -m "not long"

test-long: install
	DATA="$(DATA)" $(BIN)/pytest $(PARALLEL) -m long

# What runs on a unit or the EPC, with real rounds, on Python 3.10 and the lowest versions that are declared.
# Two files stay out: one needs every extra, and the other runs release 0.1.0, which fails on torch 2.3.
# So does the long drive of two cars: other tests here run a real recorder, and real rounds.
test-lowest: install-lowest
	DATA="$(DATA)" .venv-lowest/bin/pytest $(PARALLEL) $(addprefix tests/,fleetlink fleetlearn ch_daemon agent epc_server system) \
		$(addprefix --ignore tests/system/,test_extras.py test_released_folders.py) \
		--deselect tests/system/test_own_labels.py::test_two_cars

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
