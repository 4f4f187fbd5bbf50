"""The rules of the layout that import-linter cannot state."""

import ast
import tomllib
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
SOURCES = [
    path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*")
    if path.suffix in (".py", ".c", ".h") and "_pb2" not in path.name
]
MAX_IN_A_FOLDER = 12


def nodes(paths, kind):
    for path in paths:
        for node in ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ():
            if isinstance(node, kind):
                yield node


def test_a_folder_can_be_taken_in_at_a_glance():
    sizes = Counter(path.parent for path in SOURCES if path.name != "__init__.py")
    assert max(sizes.values()) <= MAX_IN_A_FOLDER, sizes.most_common(1)


def test_each_class_says_what_it_is_for_under_a_name_of_its_own():
    classes = list(nodes(SOURCES, ast.ClassDef))
    assert [it.name for it in classes if not ast.get_docstring(it)] == []
    names = Counter(it.name.lstrip("_") for it in classes)
    assert [name for name, count in names.items() if count > 1] == []
    assert "Segment" in names


@pytest.mark.parametrize(
    ("folder", "barred"),
    [("tests", {"benchmarks"}), ("benchmarks", {"tests"}), ("harness", {"benchmarks", "tests"})],
)
def test_tests_and_benchmarks_share_only_the_harness(folder, barred):
    paths = list((ROOT / folder).rglob("*.py"))
    imported = [it.module for it in nodes(paths, ast.ImportFrom)]
    imported += [name.name for it in nodes(paths, ast.Import) for name in it.names]
    packages = {it.partition(".")[0] for it in imported}
    assert "harness" in packages
    assert not barred & packages
