"""Reads what users bring: vectors, keys and tables. `reader` has the interface of a format."""
