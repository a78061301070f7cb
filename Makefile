# Each target sets up its own virtual environment, and needs nothing but python3 and make.
PYTHON ?= python3

.PHONY: demo docs test test-loops test-sklearn test-patterns test-numpy test-solvers test-neighbours test-gpu test-windows lint sweep accuracy bench figures clean

demo: .venv-demo/ready
	.venv-demo/bin/cotan demo

docs: .venv-docs/ready
	.venv-docs/bin/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs
	@echo "Open build/docs/index.html"

test: lint
	PATH="$(CURDIR)/.venv-test/bin:$$PATH" .venv-test/bin/pytest -q -n auto --dist worksteal $(ARGS)

# Needs an NVIDIA GPU and its driver.
test-gpu: .venv-test/ready
	.venv-test/bin/pip install --quiet --editable ".[cuda]"
	COTAN_CUDA=hardware COTAN_TEST_SEEDS=40 .venv-test/bin/pytest -q tests/runtime/cuda $(ARGS)

# Windows's Python under Wine, with a wheel of this checkout. Needs wine and micromamba.
test-windows:
	PYTHON=$(PYTHON) scripts/wine.sh -m pytest -q -n auto --dist worksteal $(ARGS)

# Random loops that update arrays: values, derivatives to second order, vmap, and the cost of a step.
test-loops: .venv-test/ready
	.venv-test/bin/python -m tests.generators.check_updating_programs 0 40

# ONNX exports of scikit-learn's estimators, against ONNX Runtime.
test-sklearn: .venv-test/ready
	.venv-test/bin/python -m tests.generators.check_sklearn_exports

# NumPy's rarer functions under jit, vmap and symbolic sizes.
test-numpy: .venv-test/ready
	COTAN_NUMPY_SWEEP=1 .venv-test/bin/pytest -q -n auto tests/numpy $(ARGS)

# All of ct.scipy's tests, with the second derivatives of every standard problem, which take minutes to compile.
test-solvers: .venv-test/ready
	COTAN_TEST_ALL_SOLVERS=1 .venv-test/bin/pytest -q -n auto tests/scipy $(ARGS)

# The bridges to PyTorch, JAX and PyMC, which are too large for `make test` to install.
test-neighbours: .venv-neighbours/ready
	.venv-neighbours/bin/pytest -q tests/neighbours tests/api/test_docstrings.py $(ARGS)
	.venv-neighbours/bin/pytest -q tests/docs/test_examples.py -k neighbours $(ARGS)

# Sparse Jacobians and Hessians of random programs, against dense ones.
test-patterns: .venv-test/ready
	.venv-test/bin/python -m tests.generators.check_patterns $(or $(ARGS),0 200)

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

# Compares njit with CPython on random programs, at two or three a second, and then on long scalar loops.
sweep: .venv-test/ready
	.venv-test/bin/python -m tests.generators.python_programs $(or $(ARGS),0 20000)
	.venv-test/bin/python -m tests.generators.scalar_nests 0 300

# Compares every elementwise function and two of its derivatives with mpmath.
accuracy: .venv-test/ready
	.venv-test/bin/python -m tests.support.accuracy $(ARGS)

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/run.py $(ARGS)

# Redoes docs/performance.md, in about 35 minutes. benchmarks/README.md says what NPBENCH and DISTILGPT2 name.
# PyMC holds Numba and llvmlite back, so it has its own environment.
figures: .venv-bench/ready .venv-neighbours/ready
	.venv-bench/bin/pip install --quiet --no-deps silero-vad
	.venv-bench/bin/python benchmarks/figures.py --skip pymc_modes.py
	.venv-neighbours/bin/python benchmarks/figures.py --only pymc_modes.py

.PRECIOUS: .venv-%/ready
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[$*]"
	$(@D)/bin/python -m compileall -q src  # as pip does for a wheel; without bytecode, a first call takes 0.2 s more
	touch $@

clean:
	rm -rf .venv-* build dist
