"""The index directory's format, and search over it. The names below are public."""

from tonari_index.index import Index
from tonari_index.storage.faults import BucketError

__all__ = ["BucketError", "Index"]
