"""Run the wikipedia2vec package in a process and a virtual environment of its own.

That environment runs this file, and answers each line of JSON with another.
"""

import json
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PACKAGE = "wikipedia2vec==2.0.0"


def install(folder: Path) -> Path:
    """Return the environment's interpreter. The first call installs the package."""
    python, done = folder / "peer" / "bin" / "python", folder / "peer" / PACKAGE
    if not done.exists():
        venv.create(folder / "peer", with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", PACKAGE], check=True)
        done.touch()
    return python


@contextmanager
def peer(folder: Path, model: Path) -> Iterator[Callable[..., Any]]:
    """Yield a function that calls a method of `Answers` by its name."""
    command = [install(folder), "-I", "-X", "utf8", __file__, model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:

        def ask(*call: object) -> Any:
            print(json.dumps(call), file=it.stdin, flush=True)
            if not (line := it.stdout.readline()):
                raise subprocess.CalledProcessError(it.wait(), PACKAGE)
            return json.loads(line)

        yield ask


def _entity_key(title: str) -> str:
    return "ENTITY/" + title.replace(" ", "_")


def _key(item: Any) -> str:
    return _entity_key(item.title) if hasattr(item, "title") else item.text


class Answers:
    def __init__(self, path: str) -> None:
        from wikipedia2vec import Wikipedia2Vec

        self._model = Wikipedia2Vec.load(path)
        self._dictionary = self._model.dictionary

    def items(self) -> list[tuple[str, int, int, list[float]]]:
        """List each row's key, count, document count and vector."""
        rows = map(self._dictionary.get_item_by_index, range(len(self._dictionary)))
        return [
            (_key(it), it.count, it.doc_count, self._model.get_vector(it).tolist()) for it in rows
        ]

    def redirects(self) -> dict[str, str]:
        """List each redirect, spelt with spaces, and the key of the entity that it finds."""
        # The package follows redirects, but has no public way to list them.
        titles = self._dictionary._redirect_dict.iterkeys()
        return {"ENTITY/" + title: _key(self._model.get_entity(title)) for title in titles}

    def neighbours(self, rows: list[int], topn: int) -> tuple[float, list[Any]]:
        """Return the seconds that `most_similar` took, and each page without the query itself."""
        items = [self._dictionary.get_item_by_index(row) for row in rows]
        start = time.perf_counter()
        pages = [self._model.most_similar(item, topn + 1) for item in items]
        seconds = time.perf_counter() - start
        return seconds, [
            [(_key(item), score) for item, score in page if item.index != row][:topn]
            for row, page in zip(rows, pages, strict=True)
        ]

    def export(self, path: str, style: str) -> None:
        self._model.save_text(path, style)


if __name__ == "__main__":
    answers = Answers(sys.argv[1])
    for request in sys.stdin:
        method, *arguments = json.loads(request)
        print(json.dumps(getattr(answers, method)(*arguments)), flush=True)
