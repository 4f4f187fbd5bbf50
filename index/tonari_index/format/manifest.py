"""What a version says about itself."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from tonari.errors import DamagedIndexError, NewerFormatError
from tonari.result import IndexInfo
from tonari_index.format.files import Fingerprint, damaged

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


@dataclass(frozen=True, kw_only=True)
class StopRule:
    """When an approximate search may stop. native/kernel.h describes the fields."""

    weights: list[float]
    least: list[float]
    tolerance: float
    margin: float


@dataclass(frozen=True, kw_only=True)
class ShardEntry:
    """The fields of a manifest in which one shard differs from the whole."""

    count: int
    recall: dict[str, float]
    stop_rule: StopRule | None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    faiss_version: str
    created: str
    source: str
    settings: dict[str, Any]
    count: int
    dimensions: int
    recall_target: float = 1.0
    recall: dict[str, float] = field(default_factory=dict)
    stop_rule: StopRule | None = None
    """`None` in a flat index."""
    attributes: dict[str, str] = field(default_factory=dict)
    """Each attribute's type, in the order that numbers their files."""
    aliases: int = 0
    precomputed: int = 0
    shards: list[ShardEntry] = field(default_factory=list)
    """Empty in a plain index."""
    notes: list[str] = field(default_factory=list)
    files: dict[str, Fingerprint] = field(default_factory=dict)

    def write(self, folder: Path) -> str:
        """Returns the checksum, which goes into the version's name."""
        text = json.dumps(asdict(self), indent=1).encode()
        (folder / MANIFEST).write_bytes(text)
        return xxhash.xxh3_64_hexdigest(text)

    @classmethod
    def read(cls, folder: Path, checksum: str) -> "Manifest":
        path = folder / MANIFEST
        try:
            text = path.read_bytes()
            fields = json.loads(text)
            newer = fields["format_version"] > FORMAT_VERSION
        except FileNotFoundError:
            raise damaged(path, "is missing") from None
        except OSError as error:
            raise DamagedIndexError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, LookupError, TypeError):
            raise damaged(path, "is damaged: it is not a manifest") from None
        intact = xxhash.xxh3_64_hexdigest(text) == checksum
        if newer:
            raise NewerFormatError(
                f"{path} has format {fields['format_version']}, and this Tonari reads up to "
                f"{FORMAT_VERSION}. Upgrade Tonari."
                + ("" if intact else " Its checksum differs too, so it may be damaged instead.")
            )
        if not intact:
            raise damaged(path, "is damaged: its checksum differs from the one published")
        for part in (fields, *fields.setdefault("shards", [])):
            part["stop_rule"] = part["stop_rule"] and StopRule(**part["stop_rule"])
        fields["shards"] = [ShardEntry(**it) for it in fields["shards"]]
        return cls(**fields)

    def info(self, name: str, version: str) -> IndexInfo:
        return IndexInfo(
            name=name,
            version=version,
            created=self.created,
            source=self.source,
            count=self.count,
            dimensions=self.dimensions,
            kind="ivf" if self.recall else "flat",
            recall_target=self.recall_target,
            recall=dict(sorted(self.recall.items())),
            attributes=dict(sorted(self.attributes.items())),
            aliases=self.aliases,
            precomputed=self.precomputed,
            shards=len(self.shards) or 1,
            notes=list(self.notes),
        )
