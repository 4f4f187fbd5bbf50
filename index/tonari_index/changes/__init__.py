"""A live index: its log of changes, and the snapshots that following it makes."""
