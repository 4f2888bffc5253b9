PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PARALLEL = -q -n auto --maxprocesses 4 --dist loadgroup
PYTEST = $(BIN)/python -m pytest $(PARALLEL)
ON_LOWEST = tests/data tests/optim tests/test_linear.py tests/test_plot.py \
	tests/models/naive_bayes/test_frames.py tests/models/test_encoded.py \
	tests/evaluation/test_results.py tests/sklearn/test_parity.py tests/stored
SCRIPTS = tests/test_docs.py tests/test_experiments.py

.PHONY: demo test slow scripts lint docs installation lowest benchmark experiments accelerator

demo: $(VENV)/demo-ready
	$(BIN)/python examples/breast_cancer.py

test: $(VENV)/dev-ready
	$(PYTEST) $(addprefix --ignore ,$(SCRIPTS)) -m "not slow" $(ARGS)

# scikit-learn's checks of every model, several devices or processes, and the longest other tests.
slow: $(VENV)/dev-ready
	$(PYTEST) -m slow $(ARGS)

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

# Some tests of each kind, with the lowest version of each library that pyproject.toml allows.
lowest: .venv-lowest/ready
	.venv-lowest/bin/python -m pytest $(PARALLEL) -W ignore::DeprecationWarning $(ON_LOWEST) $(ARGS)

benchmark: $(VENV)/dev-ready
	$(BIN)/python -m benchmarks.first_call $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.logistic_loo $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.tall_loo $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.closed_form_loo $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.regression $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.lasso $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.coupled $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.coverage
	$(BIN)/python -m benchmarks.levels
	$(BIN)/python -m benchmarks.intervals
	$(BIN)/python -m benchmarks.report $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.model_choice $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.vmapped $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.pipelines $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.awkward $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.cliffs
	$(BIN)/python -m benchmarks.stages
	$(BIN)/python -m benchmarks.drop_in $(if $(DATA),--data $(DATA))
	$(BIN)/python -m benchmarks.scripts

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

.venv-lowest/ready: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/python -m pip install -q -e '.[plot,sklearn]' \
		$$(grep -oE '"[a-z-]+>=[0-9.]+"' pyproject.toml | tr -d '"' | sed 's/>=/==/') \
		chex hypothesis pandas polars pyarrow pytest pytest-xdist statsmodels
	touch $@
