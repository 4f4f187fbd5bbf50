"""A job's file, which appears under its name only once it is whole."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tonari.errors import SettingsError, TonariError


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """Yields the file to write. After an error, `path` is as it was."""
    if path.is_dir():
        raise SettingsError(f"{path} is a folder. Name a file for the output.")
    # Readers of a folder of Parquet files pass over names that start with a dot.
    unfinished = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with unfinished.open("xb") as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)
    except OSError as error:
        if isinstance(error, TonariError):
            raise
        raise TonariError(f"Cannot write {path}: {error.strerror or error}.") from None
