"""An index of words, and a file of some that were seen."""

from pathlib import Path

from tests.samples import clustered, names
from tonari_builder import build


def prepare(_stack):
    words = ["police", "fire", "water", "some", "if"]
    build(clustered(300, 16), "indexes/words", keys=[*words, *names(295)])
    Path("seen.txt").write_text("some\nk1\n")
