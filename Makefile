PYTHON ?= python3
export ORT_DISABLE_TELEMETRY = 1

# The tests that go through many random graphs or whole models. They take about a third of the time of all tests.
SWEEPS = tests/fuzzing tests/models tests/ops/test_pooling_cases.py
# Many tests start a new process, which would compile the package again if its bytecode could not be cached.
PYTEST = PYTHONDONTWRITEBYTECODE= .venv/bin/pytest -q -n auto --dist worksteal

.PHONY: demo test sweeps lint types package oldest oldest-quick fuzz real-models bench docs

demo: .venv/.base
	.venv/bin/python examples/demo.py

test: .venv/.test
	$(PYTEST) $(addprefix --ignore=,$(SWEEPS))

sweeps: .venv/.test
	$(PYTEST) $(SWEEPS)

lint: .venv/.test
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# What an editor sees: mypy and pyright on the examples, on correct code and on planted mistakes.
types: .venv/.test
	.venv/bin/pytest -q tests/editors/check_types.py

# Installs a wheel, and the last commit through git, into fresh environments and runs the demo there.
package: .venv/.test
	.venv/bin/python -m tests.project.packaging wheel git

# The tests, with each dependency at its lower bound.
oldest: .venv/.test
	.venv/bin/python -m tests.project.packaging oldest

# The part of those tests that CI runs.
oldest-quick: .venv/.test
	.venv/bin/python -m tests.project.packaging oldest-quick

fuzz: .venv/.test
	OPGRAPH_FUZZ=$(or $(SEEDS),50000) .venv/bin/pytest -q -n auto --dist worksteal tests/fuzzing/test_random_graphs.py \
		tests/fuzzing/test_mutations.py tests/fuzzing/test_intervals.py tests/graph/test_random_edits.py \
		tests/fuzzing/test_random_streams.py tests/formats/onnx/test_conformance.py \
		tests/formats/onnx/test_contrib.py tests/ops/test_pooling_cases.py tests/ops/test_pooling_properties.py

# Rewrites the generated parts of docs/, the ops' stub, and tests/project/current_surface.txt.
docs: .venv/.test
	OPGRAPH_UPDATE_DOCS=1 .venv/bin/pytest -q tests/project/test_generated_docs.py

real-models: .venv/.bench
	.venv/bin/pytest -q -s -n 0 tests/real_models/check_*.py

bench: .venv/.bench
	.venv/bin/python -m benchmarks $(ONLY)

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e .
	touch $@

.venv/.test: .venv/.base
	.venv/bin/pip install -q -e '.[test]'
	.venv/bin/pip uninstall -q -y openvino-telemetry
	touch $@

.venv/.bench: .venv/.test
	.venv/bin/pip install -q -e '.[bench]'
	touch $@
