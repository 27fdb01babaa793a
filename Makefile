# Each target sets up what it needs in .venv. Only Python, a C compiler and make must be there.
PYTHON ?= python$(shell cat .python-version)
CORES ?= 2
BIN := .venv/bin
INSTALLED := .venv/installed
DATA ?= data

.PHONY: install demo test test-unit lint format docs site tutorial test-gpu test-kernels test-readme test-slurm bench bench-scaling bench-files bench-annotate bench-gpu

install: $(INSTALLED)

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

$(INSTALLED): .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/snakemake --cores $(CORES) --configfile config/demo.yaml --quiet rules host
	@echo "The tables are in results/demo/tables, and the report is results/demo/report.html"

lint: install site
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile workflow/rules
	$(BIN)/python -m conceptlab.config.reference >docs/configuration.md
	$(BIN)/python -m conceptlab.config.schema >config/schema.json
	$(BIN)/python tools/write_api_reference.py >docs/api.md

# The resource table and the rule graph. It needs Graphviz.
docs: install
	$(BIN)/python tools/update_docs.py

# A broken link or anchor, or a page that the README does not list, is an error.
site: install
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs/site . build/site

# Runs the tutorial, and writes its outputs into the page.
tutorial: install
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python tools/run_tutorial.py --write

test: lint
	$(BIN)/pytest --numprocesses $(CORES) --dist loadfile

test-unit: install
	$(BIN)/pytest --numprocesses $(CORES) tests/unit

test-gpu: install
	$(BIN)/pytest -m gpu

# Compiles the GPU kernels without a GPU. OPTIONS="-k sample" takes four of the 18 cases.
test-kernels: install
	$(BIN)/pytest --numprocesses $(CORES) -m kernels tests/kernels $(OPTIONS)

test-readme:
	tools/run_readme.sh

# Needs root on Debian or Ubuntu: it installs SLURM, and runs it in a private network namespace.
test-slurm: install
	tests/cluster/with-slurm $(BIN)/pytest -m slurm

# Both sides get the allocator settings that the workflow gives its jobs.
bench: export MALLOC_MMAP_THRESHOLD_ := 1073741824
bench: export MALLOC_TRIM_THRESHOLD_ := 4294967296
bench: install
	$(BIN)/python -m benchmarks "$(DATA)" $(OPTIONS)

bench-scaling: install
	$(BIN)/python -m benchmarks.scaling

bench-files: install
	$(BIN)/python -m benchmarks.large_files

bench-annotate: install
	$(BIN)/python -m benchmarks.annotation "$(DATA)" $(OPTIONS)

bench-gpu: install
	$(BIN)/python -m benchmarks.gpu "$(DATA)" $(OPTIONS)
