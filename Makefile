PYTHON ?= python3
BIN := .venv/bin
KERNEL := hatch_build.py $(wildcard index/tonari_index/native/*.[ch])
PROTOC := $(BIN)/python -m grpc_tools.protoc -Iproto proto/tonari/v1/search.proto

.PHONY: demo test lint stubs

demo: .venv/base
	$(BIN)/tonari demo

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(PROTOC) --python_out="$$fresh" --pyi_out="$$fresh" --grpc_python_out="$$fresh" && \
	diff -r -x '__*' "$$fresh/tonari/v1" client/tonari/v1 || \
	{ echo "The stubs differ from the proto. Run: make stubs"; exit 1; }

stubs: .venv/dev
	$(PROTOC) --python_out=client --pyi_out=client --grpc_python_out=client

.venv/base: pyproject.toml $(KERNEL)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml $(KERNEL)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/base $@
