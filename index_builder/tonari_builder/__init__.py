"""Reads a source, normalises, trains, calibrates and publishes. The names below are public."""

from tonari_builder.builder import build
from tonari_builder.live.compaction import compact
from tonari_builder.live.creation import create
from tonari_sources.errors import BuildError, SourceError

__all__ = ["BuildError", "SourceError", "build", "compact", "create"]
