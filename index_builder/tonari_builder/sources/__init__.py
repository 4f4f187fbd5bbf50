"""Readers of vector sources: one module for each family, behind the interface in `reader`."""

from tonari_builder.sources.formats import FORMATS, open_source
from tonari_builder.sources.reader import ReadOptions

__all__ = ["FORMATS", "ReadOptions", "open_source"]
