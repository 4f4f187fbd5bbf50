"""Backups of an index, with its key sets and its log, and restoring from them."""
