"""Errors in reading a source, and in building from one."""

from collections.abc import Iterator
from contextlib import contextmanager

from tonari.errors import TonariError


class BuildError(TonariError):
    """The index was not published. The previous version, if any, is as it was."""


class SourceError(BuildError, ValueError):
    """A source cannot be read as given. The message names the cause and the remedy."""


class EncodingError(SourceError):
    """A file does not decode. The message names `--encoding`, which a caller may correct."""


class NoColumnError(SourceError):
    """A table lacks a column. A caller that has an option to name it adds that to the message."""


@contextmanager
def naming_items_encoding() -> Iterator[None]:
    """`--encoding` would apply to the source too, and garble its keys."""
    try:
        yield
    except EncodingError as error:
        raise SourceError(str(error).replace("--encoding", "--items-encoding")) from error
