# Each target installs what it needs into the checkout. All require Python 3.15.
# `test-toolchain`, `emulators` and `test-dbt-warehouses` also require Python 3.14.
PYTHON ?= python3.15
UV_VERSION := 0.14.1
UV := .tools/uv/bin/uv
BIN := .venv/bin
EXPORT_GROUP := $(UV) export --frozen --no-emit-project --no-header --no-annotate --only-group
# The endings of the layer's dependency groups, and of their requirements files.
LAYERS := '' -bigquery -snowflake
CREATE_VENV := $(UV) venv --quiet --clear --no-project --no-python-downloads
PIP_INSTALL := $(UV) pip install --quiet --compile-bytecode
# For the tools that do not run on 3.15: SAM CLI and Crucible. A version or a path.
TOOL_PYTHON ?= 3.14
DBT_EXCLUDES := tests/integrations/dbt-excludes.txt
# Postgres makes and removes many small files, which is quicker in memory, if 8 GB are free there.
IN_MEMORY = $(shell grep -qs ' /dev/shm .*noexec' /proc/mounts \
	|| df -Pk /dev/shm 2>/dev/null | awk '$$4 + 0 > 8e6 { print "TMPDIR=/dev/shm" }')

export SAM_CLI_TELEMETRY := 0
export AWS_EC2_METADATA_DISABLED := true
export DO_NOT_TRACK := 1

.PHONY: demo test test-toolchain layer-requirements lint install

demo: $(UV)
	$(UV) sync --quiet --frozen --inexact --no-dev --compile-bytecode
	$(BIN)/billonce demo

# Or each worker, and each process that a test starts, would compile the code again.
test: export PYTHONDONTWRITEBYTECODE :=
test: install
	$(IN_MEMORY) $(BIN)/pytest -q -n auto --dist worksteal -m "not toolchain"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	for each in $(LAYERS); do \
		$(EXPORT_GROUP) layer$$each | diff - layers/core/requirements$$each.txt \
			|| { echo 'Run `make layer-requirements`.'; exit 1; }; \
	done

test-toolchain: install .tools/sam/bin/sam .tools/ministack/bin/ministack
	$(BIN)/pytest -q -m toolchain

install: $(UV)
	$(UV) sync --quiet --locked --compile-bytecode

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv==$(UV_VERSION)

test-toolchain: .tools/dbt/bin/dbt

.tools/dbt/bin/dbt: integrations/dbt/requirements.txt $(DBT_EXCLUDES) Makefile | $(UV)
	$(CREATE_VENV) --python 3.15 .tools/dbt
	$(PIP_INSTALL) --python .tools/dbt -r $< --excludes $(DBT_EXCLUDES)
	touch $@

test-toolchain: chromium

# For the report's browser tests. On a system without apt, put Chromium on the PATH yourself.
.PHONY: chromium
chromium:
	@command -v chromium >/dev/null || { apt-get update -qq && apt-get install -y -qq chromium; }

layer-requirements: $(UV)
	for each in $(LAYERS); do \
		$(EXPORT_GROUP) layer$$each > layers/core/requirements$$each.txt || exit 1; \
	done

# AWS publishes the bundle in this package. To renew it, raise the version.
.PHONY: rds-certificates
rds-certificates: $(UV)
	$(UV) pip install --quiet --no-deps --target .tools/rds awslabs.postgres-mcp-server==1.2.2
	cp .tools/rds/awslabs/postgres_mcp_server/connection/aws_ca_bundle.pem \
		layers/core/billonce/db/certificates/amazon-rds.pem

# Each pins its own botocore, so neither can share an environment.
.tools/sam/bin/sam: Makefile | $(UV)
	$(CREATE_VENV) --python $(TOOL_PYTHON) .tools/sam
	$(PIP_INSTALL) --python .tools/sam aws-sam-cli==1.170.0

# It runs functions on its own interpreter, which must therefore be Lambda's version.
.tools/ministack/bin/ministack: tests/stack/ministack-overrides.txt Makefile | $(UV)
	$(CREATE_VENV) --python 3.15 .tools/ministack
	$(PIP_INSTALL) --python .tools/ministack \
		--overrides $< ministack==1.6.4 aws-sam-translator==1.118.0

test-toolchain: .tools/runtime/installed

# Holds Lambda's runtime client alone, so a built function can import only what it ships.
.tools/runtime/installed: Makefile | $(UV)
	$(CREATE_VENV) --python 3.15 --seed .tools/runtime
	$(PIP_INSTALL) --python .tools/runtime awslambdaric==4.2.3
	touch $@

.PHONY: emulators
test-toolchain: emulators
emulators: .tools/fakesnow/bin/fakesnow .tools/crucible/bin/crucible

# Snowflake's and BigQuery's. Each needs its own DuckDB.
.tools/fakesnow/bin/fakesnow: Makefile | $(UV)
	$(CREATE_VENV) --python 3.15 .tools/fakesnow
	$(PIP_INSTALL) --python .tools/fakesnow \
		'fakesnow[server]==0.15.2' snowflake-connector-python==5.4.0 duckdb==2.0.1 sqlglot==30.41.0

.tools/crucible/bin/crucible: Makefile | $(UV)
	$(CREATE_VENV) --python $(TOOL_PYTHON) .tools/crucible
	$(PIP_INSTALL) --python .tools/crucible \
		'crucible-emulator[server]==0.1.0a2' duckdb==1.5.6 sqlglot==30.22.0

.PHONY: test-dbt-warehouses
test-dbt-warehouses: install emulators .tools/dbt-warehouses/bin/dbt
	$(BIN)/pytest -q tests/integrations/dbt_on_emulators.py

.tools/dbt-warehouses/bin/dbt: integrations/dbt/requirements.txt $(DBT_EXCLUDES) Makefile | $(UV)
	$(CREATE_VENV) --python 3.15 .tools/dbt-warehouses
	$(PIP_INSTALL) --python .tools/dbt-warehouses -r $< \
		--excludes $(DBT_EXCLUDES) dbt-snowflake==1.12.6 dbt-bigquery==1.12.5
	touch $@

test-toolchain: pgbouncer

# For doctor's pooler check. On a system without apt, put PgBouncer on the PATH yourself.
.PHONY: pgbouncer
pgbouncer:
	@PATH="$$PATH:/usr/sbin" command -v pgbouncer >/dev/null \
		|| { apt-get update -qq && apt-get install -y -qq pgbouncer; }

# After adding a migration: the ledger's and the vault's schema.sql.
.PHONY: schema
schema: install
	$(BIN)/python -m tests.schema.dump

# The fault campaign. `make chaos ARGS=--help` lists its options.
.PHONY: chaos
chaos: install
	$(IN_MEMORY) $(BIN)/python -m chaos $(ARGS)

# All of them, or some at a smaller size: `make bench ONLY="planning proxy" SCALE=0.1`.
.PHONY: bench
bench: install .tools/runtime/installed $(if $(filter warehouses,$(ONLY)),emulators)
	@$(BIN)/python -m benchmarks --scale $(or $(SCALE),1) $(ONLY)
