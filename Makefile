# The version in .python-version if it is on the PATH, or else python3. That is asked outside the checkout, where
# pyenv would refuse to run it for lack of that version.
PRINT_PATH := -c 'import sys; print(sys.executable)'
PYTHON ?= $(shell python$$(cat .python-version) $(PRINT_PATH) 2>/dev/null || (cd / && python3 $(PRINT_PATH)))
JOBS ?= 2

BIN := .venv/bin
INSTALLED := .venv/.installed
CHAPTERS := $(sort $(wildcard notebooks/0[1-5]_*.ipynb))
NOTEBOOKS := $(sort $(wildcard notebooks/*.ipynb))
SOURCE := .

.PHONY: book book-all notebooks html test lint lab clean

# Execute copies of the notebooks, and build the book from those. Chapters 1 to 5 need no download.
book: EXECUTED = $(CHAPTERS)
book-all: EXECUTED = $(NOTEBOOKS)
book book-all: $(INSTALLED)
	rm -rf _build/source
	mkdir -p _build/source
	cp -R _config.yml _toc.yml book notebooks _build/source
	$(BIN)/python book/execute.py --jobs $(JOBS) $(addprefix _build/source/,$(EXECUTED))
	$(MAKE) html SOURCE=_build/source

# Rewrite the outputs that are stored in the notebooks.
notebooks: $(INSTALLED)
	$(BIN)/python book/execute.py --jobs $(JOBS) $(NOTEBOOKS)

# Build the book from stored outputs. Sphinx warns only of the pages that it reads, so it reads them all.
html: $(INSTALLED)
	rm -rf _build/html _build/.doctrees
	$(BIN)/jupyter-book build --warningiserror --keep-going --path-output . $(SOURCE)

# A notebook's cells share one kernel, so each file stays with one worker. The workers fill the cores, so BLAS gets one thread.
# The package's report.ipynb is a link to the one in notebooks/. Chapter 6 is a long study, which a test runs with few mocks.
test: export OPENBLAS_NUM_THREADS = 1
# The tests start many interpreters, and each would otherwise compile the package again.
test: export PYTHONDONTWRITEBYTECODE =
test: $(INSTALLED)
	$(BIN)/pytest tests snutils notebooks -n $(JOBS) --dist loadfile --doctest-modules --ignore-glob '*/conftest.py' \
		--ignore snutils/report/report.ipynb --ignore notebooks/06_chi2_against_bhm.ipynb \
		--nbval --nbval-current-env --nbval-sanitize-with tests/nbval.cfg

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# JupyterLab serves only what is below its root, and the notebooks link to the pages in book/.
lab: $(INSTALLED)
	$(BIN)/jupyter lab --ServerApp.root_dir=. --LabApp.default_url=/lab/tree/notebooks

clean:
	rm -rf _build

# An environment that another version of Python made is replaced.
$(INSTALLED): requirements.txt pyproject.toml .python-version
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 or newer is needed: make PYTHON=path/to/python")'
	test -x $(BIN)/pip -a "$$($(BIN)/python -V 2>&1)" = "$$("$(PYTHON)" -V)" || "$(PYTHON)" -m venv --clear .venv
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
