import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from tests.docs.reader import follow


@pytest.fixture
def read(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The pages name fixed ports.
    with FileLock(Path(tempfile.gettempdir(), "tonari-manual.lock")):
        yield lambda page: follow(page, tmp_path_factory.mktemp("notes"))
