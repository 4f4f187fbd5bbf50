"""An index of words that have a `kind`."""

import shutil
from pathlib import Path

import pytest

from tests.samples import clustered, names
from tonari_builder import build


def prepare(_stack):
    if not (shutil.which("curl") and shutil.which("grpcurl")):
        pytest.skip("needs curl and grpcurl")
    keys = ["king", "kings", *names(298)]
    Path("items.csv").write_text("key,kind\n" + "".join(f"{key},word\n" for key in keys))
    build(clustered(300, 16), "indexes/words", keys=keys, items="items.csv")
