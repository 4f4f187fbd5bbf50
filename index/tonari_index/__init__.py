"""The index directory's format, and search over it. Only `Index` is public."""

from tonari_index.index import Index

__all__ = ["Index"]
