"""What a version says about itself."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from tonari._core.items import ItemChange
from tonari.errors import DamagedIndexError, NewerFormatError, quote_some
from tonari.result import IndexInfo
from tonari_index.format.files import Fingerprint, damaged
from tonari_index.format.layout import ORDINALS, TOMBSTONES
from tonari_index.format.users.recipe import Recipe
from tonari_index.text.embedding import Embedding

T = TypeVar("T")

FORMAT_VERSION = 2
"""The format that is written. Format 1 has the same files, and fewer fields in its manifest."""
ROTATION = "lists.rotation.npy"
"""Where there is one, the lists hold each row's product with this matrix, not the row itself."""
FACTORS = "lists.factors.npy"
"""Where there is one, it says how the code at each place errs."""
CENTROIDS = "lists.centroids.npy"
"""Where there is one, the lists are stored only as the kernel reads them."""
FEATURES = (
    "rotation",
    "dot",
    "live",
    "types",
    "identity",
    "segments",
    "euclidean",
    "factors",
    "packed",
    "histories",
    "keywords",
    "embedding",
)
"""The names in `requires` that this release understands."""
MANIFEST = "manifest.json"
LONG_INTEGERS = ".long"
"""Ends the name of the column that holds a numeric attribute's long integers."""


@dataclass(frozen=True, kw_only=True)
class StopRule:
    """When an approximate search may stop. native/kernel.h describes the fields."""

    weights: list[float]
    least: list[float]
    tolerance: float
    margin: float
    late_per_miss: float = 2.0
    """Past what it was fitted on: how many results may come late, for each that may be missed."""
    ceiling: list[float] = field(default_factory=list)
    for_keys: list[list[float]] = field(default_factory=list)
    """If there are any, these `weights`, `least` and `ceiling` serve a query of keys alone."""
    per_strictness: float = 1.3
    longest_page: int = 10
    """The longest that it was fitted on."""


@dataclass(frozen=True, kw_only=True)
class ShardEntry:
    """The fields of a manifest in which one shard differs from the whole."""

    count: int
    recall: dict[str, float]
    stop_rule: StopRule | None


@dataclass(frozen=True, kw_only=True)
class TrainingDrift:
    """How far a live index, or one shard, has changed since its lists were trained."""

    trained: int = 0
    """How many rows they were trained on; 0 where there were too few."""
    added: int = 0
    """How many vectors have been added since then."""
    unmeasured: int = 0
    """How many vectors were added or deleted since recall was measured in full."""
    crowding: float = 0
    """How many rows shared a row's list when they were trained; 0 until a merge looks."""
    error: float = 0
    """The mean squared distance of a row from its centroid then; likewise."""
    measured: list[float] = field(default_factory=list)
    """The number of rows, their crowding and their error, when a merge last measured recall."""


@dataclass(frozen=True, kw_only=True)
class SegmentEntry:
    """A segment that was sealed after the first. Each shard has a folder for it."""

    start: int
    end: int
    """It holds what the log changed between these two positions."""
    attributes: dict[str, str]
    """The type of each attribute that the index had at its end, which also numbers their files."""
    retyped: list[str] = field(default_factory=list)
    """The attributes that began in it."""
    vectors: int = 0
    unlisted: int = 0
    """How many of those vectors the lists would have found too seldom, and so are scanned."""
    deleted: int = 0

    @property
    def name(self) -> str:
        return f"segment-{self.start}-{self.end}"


@dataclass(frozen=True, kw_only=True)
class Live:
    """Where a live index's files stand in its log, and what a compaction needs of their build."""

    version: str = ""
    """The name of the build, where these files are a compaction of it."""
    log: str = ""
    """The id of the log that continues these files. A stored manifest may lack it."""
    position: int = 0
    stamp: str = ""
    """The stamp of the last change that the files hold."""
    built_at: int = 0
    """The log's position when the build was made."""
    space: str = ""
    """The name that builds from one model share. A build from before there were any has none."""
    spaces: list[str] = field(default_factory=list)
    """That space's other names, and those of its builds whose upserts named no space."""
    landmarks: dict[str, str] = field(default_factory=dict)
    """Sketches of a few of the source's vectors, by key, for later builds to compare."""
    skipped: dict[str, int] = field(default_factory=dict)
    """Counts of the changes made to other builds that this one could not take, for a rollback."""
    precompute: int = 0
    allow_low_recall: bool = False
    wear: list[TrainingDrift] = field(default_factory=list)
    compactions: list[list[int]] = field(default_factory=list)
    """The time and position of some recent ones, by which the log is cut back."""
    declared_types: dict[str, str] = field(default_factory=dict)
    long_integers: list[str] = field(default_factory=list)
    """The text attributes that hold some, in any shard."""
    holders: dict[str, list[str]] = field(default_factory=dict)
    """The keys that have a value, for each attribute that few or none have."""
    merged_at: int = 0
    """When the first segment was written, in seconds since the epoch; 0 if by the build."""
    segments: list[SegmentEntry] = field(default_factory=list)
    """Those after the first, oldest first. The rest of the manifest describes the first."""

    def space_names(self, version: str) -> list[str]:
        """Lists the names of the space of this build, called `version`, the usual one first."""
        return [self.space, *self.spaces] if self.space else [*self.spaces, version]

    def shares_space(self, change: ItemChange, version: str) -> bool:
        """Says whether an upsert's vectors are of use in this build, whose name is `version`."""
        names = self.space_names(version)
        return change.version in (version, *names) or change.space in names


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """A version's size, settings and measurements, and the checksums of its files."""

    faiss_version: str
    created: str
    source: str
    settings: dict[str, Any]
    count: int
    dimensions: int
    recall_target: float = 1.0
    recall: dict[str, float] = field(default_factory=dict)
    stop_rule: StopRule | None = None
    """When the approximate search stops. A flat index has none."""
    attributes: dict[str, str] = field(default_factory=dict)
    """Each attribute's type, in the order that numbers their files."""
    aliases: int = 0
    precomputed: int = 0
    shards: list[ShardEntry] = field(default_factory=list)
    """What differs in each shard. A plain index has none."""
    notes: list[str] = field(default_factory=list)
    files: dict[str, Fingerprint] = field(default_factory=dict)
    requires: list[str] = field(default_factory=list)
    """The features without which a reader would misread this version."""
    metric: str = "cosine"
    users: int = 0
    """How many users have a vector."""
    histories: int = 0
    """How many users have a history."""
    recipe: Recipe = field(default_factory=Recipe)
    usual_user: list[float] = field(default_factory=list)
    """The mean of the users' vectors, which stands for a user of whom nothing is known."""
    keywords: list[str] = field(default_factory=list)
    """The attributes whose words are in the postings, and "key" for the keys."""
    language: str = ""
    embedding: Embedding | None = None
    """How text becomes a vector, if the version has a model."""
    live: Live | None = None
    identity: str = ""
    """The name under which a shared store files the index. Without one, it is the folder's."""
    built_as: str = ""
    """The version's name, where these files were given another identity since."""

    def write(self, folder: Path) -> str:
        """Returns the checksum, which goes into the version's name."""
        text = json.dumps(
            {"format_version": FORMAT_VERSION} | vars(self), indent=1, default=vars
        ).encode()
        (folder / MANIFEST).write_bytes(text)
        return xxhash.xxh3_64_hexdigest(text)

    @classmethod
    def read(cls, folder: Path, checksum: str) -> "Manifest":
        path = folder / MANIFEST
        try:
            return cls.parse(path.read_bytes(), checksum, path)
        except FileNotFoundError:
            raise damaged(path, "is missing") from None
        except OSError as error:
            raise DamagedIndexError(f"Cannot read {path}: {error.strerror}.") from None

    @classmethod
    def parse(cls, text: bytes, checksum: str, path: Path | str) -> "Manifest":
        try:
            stated = json.loads(text)
            newer = _what_is_newer(stated)
        except (ValueError, LookupError, TypeError):
            raise damaged(path, "is damaged: it is not a manifest") from None
        intact = xxhash.xxh3_64_hexdigest(text) == checksum
        if newer:
            raise NewerFormatError(
                f"{path} {newer}. Upgrade Tonari."
                + ("" if intact else " Its checksum differs too, so it may be damaged instead.")
            )
        if not intact:
            raise damaged(path, "is damaged: its checksum differs from the one published")
        for part in (stated, *stated.setdefault("shards", [])):
            part["stop_rule"] = part["stop_rule"] and known_fields(StopRule, part["stop_rule"])
        stated["shards"] = [known_fields(ShardEntry, it) for it in stated["shards"]]
        if (live := stated.get("live")) is not None:
            live["wear"] = [known_fields(TrainingDrift, it) for it in live.get("wear", ())]
            live["segments"] = [known_fields(SegmentEntry, it) for it in live.get("segments", ())]
            stated["live"] = known_fields(Live, live)
        if embedding := stated.get("embedding"):
            stated["embedding"] = known_fields(Embedding, embedding)
        stated["recipe"] = known_fields(Recipe, stated.get("recipe", {}))
        return known_fields(cls, stated)

    @property
    def kinds(self) -> dict[str, str]:
        """These are the attributes' types after the last segment."""
        later = self.live.segments if self.live else []
        return later[-1].attributes if later else self.attributes

    @property
    def most_rows(self) -> int:
        """This counts the vectors in every segment, of which some may be replaced or deleted."""
        return self.count + sum(it.vectors for it in (self.live.segments if self.live else ()))

    def of_shard(self, shard: int) -> "Manifest":
        """Describes one shard alone. A plain index is its own only shard."""
        return replace(self, **vars(self.shards[shard])) if self.shards else self

    def version_in(self, folder: str) -> str:
        """Gives the version's name, which stays the build's in a compaction's own folder."""
        return (self.live and self.live.version) or self.built_as or folder

    def identified(self, identity: str, folder: str) -> "Manifest":
        """Describes the same version, which is stored in `folder`, as part of another index."""
        new = replace(self, identity=identity, built_as=self.version_in(folder))
        return replace(new, requires=features_of(new))

    @property
    def text_columns(self) -> list[str]:
        return self.embedding.text_columns if self.embedding else []

    def info(
        self, name: str, version: str, engine: str = IndexInfo.engine, on_disk: bool = False
    ) -> IndexInfo:
        live = self.live or Live()
        vacant = [name for name, keys in live.holders.items() if not keys]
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
            attributes=listed_types(self.kinds, live.declared_types, vacant),
            aliases=self.aliases,
            precomputed=self.precomputed,
            shards=len(self.shards) or 1,
            notes=list(self.notes),
            engine=engine,
            metric=self.metric,
            users=self.users,
            histories=self.histories,
            live=self.live is not None,
            position=live.position,
            declared_types=dict(sorted(live.declared_types.items())),
            on_disk=on_disk,
            keywords=list(self.keywords),
            language=self.language,
            model=self.embedding.name if self.embedding else "",
            text_columns=list(self.text_columns),
        )


def listed_types(
    kinds: Mapping[str, str], declared: Collection[str], vacant: Iterable[str]
) -> dict[str, str]:
    """Gives the types for `IndexInfo`, where a vacant attribute has none unless it is declared."""
    return {name: kinds[name] for name in sorted(kinds.keys() - (set(vacant) - set(declared)))}


def features_of(manifest: Manifest) -> list[str]:
    """Lists the features that a version requires, in any of its shards."""
    is_live = manifest.live is not None
    used = {
        "rotation": any(name.rpartition("/")[2] == ROTATION for name in manifest.files),
        "factors": any(name.endswith(FACTORS) for name in manifest.files),
        "packed": any(name.endswith(CENTROIDS) for name in manifest.files),
        manifest.metric: True,
        "live": is_live,
        "histories": manifest.histories > 0,
        "keywords": bool(manifest.keywords),
        "embedding": manifest.embedding is not None,
        "identity": bool(manifest.identity),
        "types": is_live or any(name.endswith(f"{LONG_INTEGERS}.npy") for name in manifest.files),
        "segments": bool(manifest.live and manifest.live.segments)
        or any(name.endswith((ORDINALS, TOMBSTONES)) for name in manifest.files),
    }
    return [it for it in FEATURES if used.get(it)]


def _what_is_newer(stated: dict[str, Any]) -> str | None:
    if (version := stated["format_version"]) > FORMAT_VERSION:
        return f"has format {version}, and this Tonari reads up to {FORMAT_VERSION}"
    if lacking := [it for it in stated.get("requires", ()) if it not in FEATURES]:
        return f"requires {quote_some(lacking)}, which this Tonari lacks"
    return None


def known_fields(kind: type[T], stated: dict[str, Any]) -> T:
    """Builds `kind` from the fields that it has. Any that matters would be named in `requires`."""
    names = {it.name for it in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: it for name, it in stated.items() if name in names})
