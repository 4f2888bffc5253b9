PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadgroup
SCRIPTS = tests/test_docs.py tests/test_experiments.py

.PHONY: demo test scripts lint docs installation benchmark experiments accelerator

demo: $(VENV)/demo-ready
	$(BIN)/python examples/breast_cancer.py

test: $(VENV)/dev-ready
	$(PYTEST) $(addprefix --ignore ,$(SCRIPTS)) $(ARGS)

# The manual's examples, examples/ and the experiments, each from start to end.
scripts: $(VENV)/dev-ready
	$(PYTEST) $(SCRIPTS) $(ARGS)

lint: $(VENV)/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/dev-ready
	$(BIN)/mkdocs build --strict

# From a wheel of the working tree, and then from the git URL of the last commit.
installation:
	set -e; clean=$$(mktemp -d); trap 'rm -rf "$$clean"' EXIT; cd "$$clean"; \
	$(PYTHON) -m venv env; cp "$(CURDIR)/tests/installed.py" .; \
	env/bin/pip wheel -q --no-deps "$(CURDIR)"; \
	env/bin/pip install -q jaxlin-*.whl; env/bin/python installed.py; \
	env/bin/pip uninstall -q -y jaxlin; \
	env/bin/pip install -q "git+file://$(CURDIR)"; env/bin/python installed.py

benchmark: $(VENV)/dev-ready
	$(BIN)/python -m benchmarks.first_call $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.logistic_loo $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.tall_loo $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.closed_form_loo $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.model_choice $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.drop_in $(if $(DATA),--data $(DATA))

experiments: $(VENV)/dev-ready
	for name in optimizers ng_jordan sample_complexity text brain; do \
		$(BIN)/python -m benchmarks.$$name $(if $(DATA),--data $(DATA)) || exit; \
	done

# In your own environment, which has JAX for the device. It installs nothing.
accelerator:
	$(PYTHON) -m benchmarks.accelerator

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[sklearn]'
	touch $@

$(VENV)/dev-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
