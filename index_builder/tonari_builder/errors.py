"""Errors that only a build can raise."""

from tonari.errors import TonariError


class BuildError(TonariError):
    """The index was not published. The previous version, if any, is as it was."""


class SourceError(BuildError, ValueError):
    """A source cannot be read as given. The message names the cause and the remedy."""


class NoColumnError(SourceError):
    """A table lacks a column. A caller that has an option to name it adds that to the message."""
