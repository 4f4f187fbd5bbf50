#!/usr/bin/env bash
# Runs tests on the lowest version that pyproject.toml allows of each dependency.
# The arguments are pytest's; with none, it runs every test.
set -euo pipefail
cd "$(dirname "$0")/.."
make --silent .venv/dev
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
uv=".venv/bin/uv --quiet"
$uv venv --python .venv/bin/python "$work/venv"
export VIRTUAL_ENV="$work/venv"

$uv pip install --resolution lowest-direct --requirements pyproject.toml --extra all
$uv pip freeze > "$work/lowest.txt"
# The tests' own tools may be of any version that leaves those in place.
$uv pip install --constraints "$work/lowest.txt" '.[examples]' connectrpc hypothesis \
    kubernetes-validate onnx polars pytest pytest-xdist pyyaml trustme
OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 "$work/venv/bin/pytest" -n 2 --dist loadfile "$@"
