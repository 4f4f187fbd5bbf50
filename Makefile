PYTHON ?= python3
BIN := .venv/bin
KERNEL := hatch_build.py $(shell find index/tonari_index/native -name "*.[ch]")
CONTRACT := proto/tonari/v1/search.proto
PROTOC := $(BIN)/python -m grpc_tools.protoc -Iproto $(CONTRACT)
RELEASE := .releases/$(lastword $(shell cat tests/releases/commits.txt))
PEERS := benchmarks/peers/requirements.txt
FAULTS := tests/faults/test_faults.py tests/scaling/test_faults.py
RECALL := $(addprefix tests/builder/training/test_,combinations.py corners.py own_table.py paged.py ranked_recall.py recall.py scored_recall.py)
RECALL += tests/index/euclidean/test_lists.py tests/builder/training/test_lists.py
RECALL += tests/builder/test_wikipedia2vec.py tests/index/search/test_filtered_recall.py
LIVE := tests/index/changes/test_segments.py tests/index/changes/test_compactor.py
LIVE += tests/builder/backups tests/index/changes/test_writes.py
LIVE += $(addprefix tests/builder/test_,bounded_compactions.py deletions.py replays.py spaces.py)
LIVE += tests/index/changes/test_machine.py tests/server/backends/test_live.py tests/builder/test_live.py
LIVE += tests/index/changes/test_by_filter.py tests/jobs/test_export.py
LIVE += tests/builder/test_failed_writes.py
LIVE += tests/stores tests/index/euclidean/test_writes.py
EXAMPLES := tests/examples benchmarks/tests tests/docs/test_first_pages.py
CONSOLE := tests/console
BUCKETS := tests/buckets
MANUAL := tests/docs/test_blocks.py
RELEASED_CLIENT := tests/releases/test_released_client.py
SLOW := $(RECALL) $(CONSOLE) $(BUCKETS) $(LIVE) $(EXAMPLES)
APART := $(SLOW) $(FAULTS) $(MANUAL) $(RELEASED_CLIENT)
# Two test processes fill two cores, and idle threads of BLAS and OpenMP would spin on them.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := $(ONE_THREAD) $(BIN)/pytest -n 2 --dist loadfile

# The tests start many processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test recall live examples console buckets soak slow manual faults
.PHONY: lint stubs reference releases surface sanitize disk large

demo: .venv/base
	$(BIN)/tonari demo

test: .venv/dev
	$(PYTEST) tests $(addprefix --ignore ,$(APART))

recall: .venv/dev
	$(PYTEST) $(RECALL)

live: .venv/dev
	$(PYTEST) $(LIVE)

examples: .venv/dev
	$(PYTEST) $(EXAMPLES)

# It needs chromium.
console: .venv/dev
	$(PYTEST) $(CONSOLE)

# It needs SeaweedFS.
buckets: .venv/dev
	$(PYTEST) $(BUCKETS)

# The five above in one run, longest first, so that no core waits for the end of each.
slow: .venv/dev
	$(PYTEST) --no-loadscope-reorder $(SLOW)

# Two servers follow 50 builds and rollbacks in a bucket. `make buckets` runs it with 6.
soak: .venv/dev
	SWAPS=50 $(ONE_THREAD) $(BIN)/pytest -s $(BUCKETS)/test_servers.py -k two_servers_follow

manual: .venv/dev
	$(ONE_THREAD) $(BIN)/pytest -n 2 --dist loadgroup $(MANUAL)

faults: .venv/dev
	$(BIN)/pytest -n 2 $(FAULTS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(PROTOC) --python_out="$$fresh" --pyi_out="$$fresh" --grpc_python_out="$$fresh" && \
	cp $(CONTRACT) "$$fresh/tonari/v1" && \
	diff -r -x '__*' "$$fresh/tonari/v1" client/tonari/v1 || \
	{ echo "The stubs differ from the proto. Run: make stubs"; exit 1; }

stubs: .venv/dev
	$(PROTOC) --python_out=client --pyi_out=client --grpc_python_out=client
	cp $(CONTRACT) client/tonari/v1
	$(BIN)/python tests/client/signatures.py | \
	$(BIN)/ruff format --stdin-filename forms.pyi > client/tonari/_core/forms.pyi

reference: .venv/dev
	$(BIN)/python -m tests.docs.reference

# The latest release's contract and client, against this checkout. It needs buf and git's history.
releases: .venv/dev $(RELEASE)
	buf breaking --against tests/releases/proto
	$(ONE_THREAD) $(BIN)/pytest $(RELEASED_CLIENT)

# Records what the latest release promises. Run it after adding that commit to commits.txt.
surface: $(RELEASE)
	PYTHONPATH=$< $(BIN)/python tests/releases/surface.py > tests/releases/surface.json
	git show $(notdir $<):proto/tonari/v1/search.proto | grep -v '^ *//' > tests/releases/proto/tonari/v1/search.proto

# Ten million rows, built and served within 3 GB. It needs 26 GB of disk, in FOLDER.
FOLDER ?= .large
large: .venv/dev
	$(BIN)/python -m benchmarks.large $(FOLDER)

sanitize: .venv/dev
	$(ONE_THREAD) $(BIN)/python -m tests.sanitizers

# For example: make disk ARGS="wide.npy wide.keys.json --memory 400MB"
disk: .venv/dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python pylance --constraint $(PEERS)
	$(BIN)/python -m benchmarks.disk $(ARGS)

.releases/%: | .venv/dev
	$(BIN)/pip install --quiet --no-deps --target $@ "git+file://$(CURDIR)@$$(git rev-parse $*)"

.venv/base: pyproject.toml $(KERNEL)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml $(KERNEL)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch .venv/base $@
