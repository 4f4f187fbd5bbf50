"""The model in a version's files, of which a process loads one copy."""

from pathlib import Path
from weakref import WeakValueDictionary

from tonari_index.format.files import Files, Fingerprint
from tonari_index.format.layout import MODEL, files_in
from tonari_index.format.manifest import Manifest
from tonari_index.text.embedding import Embedder

_embedders = WeakValueDictionary[str, Embedder]()


class _ModelFiles:
    """They are mapped at once, since a compaction may remove them before the first text comes."""

    def __init__(self, folder: Path, expected: dict[str, Fingerprint]) -> None:
        self.files = Files(folder, expected)
        self.files.release()

    def __call__(self, name: str) -> memoryview:
        # It may be long since they were checked.
        self.files.check_again()
        self.files.release()
        return self.files.mapped(name).unread


def embedder_of(folder: Path, manifest: Manifest) -> Embedder | None:
    """Checks the model in a version's folder. Versions that embed alike get the same object."""
    if not manifest.embedding:
        return None
    place, expected = files_in(folder, manifest.files, None, MODEL)
    identity = repr((manifest.embedding, sorted(expected.items())))
    if not (embedder := _embedders.get(identity)):
        new = Embedder(manifest.embedding, _ModelFiles(place, expected))
        return _embedders.setdefault(identity, new)
    assert isinstance(embedder.read, _ModelFiles)
    if not embedder.read.files.are_still(place, expected):
        embedder.read = _ModelFiles(place, expected)
    return embedder
