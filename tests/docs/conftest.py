import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest
from filelock import FileLock

from tests.docs.reader import follow, uses_ports


@pytest.fixture
def read(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ports = FileLock(Path(tempfile.gettempdir(), "tonari-manual.lock"))

    def read(page):
        with ports if uses_ports(page) else nullcontext():
            return follow(page, tmp_path_factory.mktemp("notes"))

    return read
