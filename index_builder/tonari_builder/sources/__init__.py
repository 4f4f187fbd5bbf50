"""Readers of sources: one module for each format, behind the interface in `reader`."""
