"""Tonari's errors. A call raises the same class in process and over the wire."""


class TonariError(Exception):
    """The base of every error that Tonari raises on purpose."""
