"""Reads a source, normalises, trains, calibrates and publishes. The names below are public."""

from tonari_builder.backups.catalogue import BackupInfo
from tonari_builder.backups.restoring import restore
from tonari_builder.backups.saving import backup
from tonari_builder.builder import build
from tonari_builder.live.compaction import compact
from tonari_builder.live.creation import create
from tonari_builder.recommender.train import train
from tonari_sources.errors import BuildError, SourceError

__all__ = [
    "BackupInfo",
    "BuildError",
    "SourceError",
    "backup",
    "build",
    "compact",
    "create",
    "restore",
    "train",
]
