"""Measure an index whose rows stay on disk, beside LanceDB."""
