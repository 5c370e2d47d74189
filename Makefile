PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DASHBOARD := .venv/dashboard

.PHONY: install recsys perf gpu-check quick test package lint types constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The optional TorchRec, for machines without CUDA.
recsys: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[recsys-cpu]'
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps torchrec

# What `ray job submit` needs of ray[default]. It is kept apart, as it makes every cluster heavier.
$(DASHBOARD): $(INSTALLED)
	rm -rf $@
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --target $@ aiohttp_cors colorful \
		opencensus opentelemetry-exporter-prometheus opentelemetry-proto opentelemetry-sdk smart_open

perf: $(INSTALLED)
	$(BIN)/pytest perf_tests -k s3_parquet $(ARGS)

# All that needs a GPU, in at most eight minutes. ARGS=--mock-gpu tries it without one.
gpu-check: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

# Every test that needs neither a cluster nor an inner pytest.
quick: $(INSTALLED)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest tests --ignore=tests/installed -m quick -n 2 --dist worksteal $(ARGS)

# The tests start Python hundreds of times, so they need the bytecode cache. They often wait for Ray,
# so three at a time keep two cores busy. The tests of one file share a cluster.
test: $(INSTALLED)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest tests --ignore=tests/installed -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# The package as others get it: from a wheel or a git URL, and in repos that are not ours.
package: $(INSTALLED) $(DASHBOARD)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest tests/installed -n 3 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: $(INSTALLED)
	$(BIN)/mypy

# Pins what .venv holds now, so that a fresh install has the packages of the committed baselines.
constraints:
	$(BIN)/python -m pip freeze --all --exclude-editable | grep -v '^pip=' > constraints.txt
