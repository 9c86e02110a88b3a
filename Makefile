# Each target installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-spec test-deep mutate lint bench federation federation-network real-servers check-libraries notebook
.PRECIOUS: .venv/has-%

run: .venv/has-base  ## the bundled experiment
	@$(BIN)/fedpob

test: .venv/has-test  ## tests of the models, flower and browser extras skip unless those are installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-spec: .venv/has-test  ## the verification suite alone: the spec and the claims
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/spec

test-deep: .venv/has-test  ## the claims, on 100 times as many examples
	FEDPOB_TEST_DEPTH=100 $(BIN)/pytest -m claim

mutate: .venv/has-test .venv/has-mutate  ## mutation testing of fedpob.py and fedone.py
	$(BIN)/python tools/mutate.py

lint: .venv/has-lint .venv/has-test .venv/has-flower .venv/has-notebook
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd src && ../$(BIN)/lint-imports --no-cache --no-logo ../pyproject.toml
	$(BIN)/mypy
	$(BIN)/mypy benchmarks examples tools

bench: .venv/has-bench  ## the speed ratios; benchmarks/ has the other measurements
	$(BIN)/python benchmarks/speed.py

federation: .venv/has-flower  ## three Flower nodes on this machine
	$(BIN)/python examples/flower/launch.py

federation-network: .venv/has-flower .venv/has-test  ## docs/federation.md in network namespaces; needs root
	$(BIN)/pytest --capture=no tests/examples/flower_network.py

real-servers: .venv/has-servers .venv/has-test  ## score and optimize on Ollama and llama.cpp; see docs/endpoints.md
	$(BIN)/pytest --capture=no tests/llm/real_servers.py

check-libraries: .venv/has-base  ## the LinUCB of four libraries, in an environment of their own
	$(BIN)/python -m venv .venv/libraries
	.venv/libraries/bin/pip install --quiet --editable . -r examples/libraries/requirements.txt
	.venv/libraries/bin/python examples/libraries/check_libraries.py

notebook: .venv/has-notebook  ## the lecture as a Jupyter notebook, and the wheel that it needs, in fedpob-out/
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir fedpob-out .
	$(BIN)/python tools/notebook.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fedpob needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	@touch $@
