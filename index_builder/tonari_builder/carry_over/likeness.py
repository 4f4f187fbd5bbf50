"""Telling whether two sets of vectors come from one model, by the keys that both hold."""

import base64
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from tonari._core.values import Floats
from tonari_builder.paging import ROW_FILES
from tonari_index.format.files import Files
from tonari_index.format.layout import by_owner, folder_name
from tonari_index.format.manifest import Manifest
from tonari_index.search.inputs import Stored
from tonari_index.search.keyed import KeyedRows, read_rows
from tonari_index.search.metrics import COSINE, Metric

Pairs: TypeAlias = dict[str, tuple[Stored, Stored]]
"""Each key's vector in one build, and in another."""

COMPARED_KEYS = 1_000
LANDMARKS, LANDMARK_DIMENSIONS = 32, 16
# Rounding to 8 bits moves a vector by less than this share of the way to another item, and
# training again, even from the old model, by more.
TOLERANCE = 0.015
# Rounding to float16 moves a unit vector by less than this, however close the items are.
MIN_DISTANCE = 1e-3
# Storing a point as a unit vector and a length moves it by less than this share of that.
POINT_ROUNDING = 3e-7


class Likeness(NamedTuple):
    """How many keys were compared, and how many of them have the same vector in both builds."""

    alike: int = 0
    compared: int = 0

    @property
    def is_same(self) -> bool:
        """Items change under one model, and untrained rows may be alike under two."""
        return 0 < self.compared <= 2 * self.alike


class SourceVectors:
    """The keys and vectors of a build that has one segment, in all its shards."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.manifest = manifest
        self.folders = [folder / folder_name(it) for it in range(len(manifest.shards))] or [folder]
        self.parts = [read_rows(Files(it, None, ROW_FILES)) for it in self.folders]

    def stored(self, keys: Iterable[str]) -> dict[str, Stored]:
        found: dict[str, Stored] = {}
        for shard, own in by_owner(keys, len(self.parts)).items():
            found |= self.parts[shard].stored(own)
        return found

    def landmarks(self) -> dict[str, str]:
        """Sketches a few vectors, to know the source by once all its items have been rewritten."""
        found: dict[str, Stored] = {}
        for part in self.parts[:LANDMARKS]:
            count = min(part.count, max(LANDMARKS // len(self.parts), 1))
            rows = np.linspace(0, part.count, count, endpoint=False, dtype=np.int32)
            found |= part.stored(part.keys.keys_of(rows))
        return {key: _as_text(_folded(it)) for key, it in found.items()}

    def like_landmarks(self, landmarks: Mapping[str, str], metric: Metric) -> Likeness:
        own = self.stored(landmarks)
        pairs = {key: (_folded(it), _from_text(landmarks[key])) for key, it in own.items()}
        return _likeness(pairs, metric)

    def like_items(
        self, parts: Sequence[KeyedRows], metric: Metric, rewritten: Collection[str]
    ) -> Likeness:
        """Compares a sample. The keys `rewritten` since the export count only if they are alike."""
        pairs: Pairs = {}
        for number, part in enumerate(parts, 1):
            rows = np.random.default_rng(0).permutation(part.all_rows())
            # The builds may share only a few of their keys, so it may take all of them.
            for start in range(0, len(rows), COMPARED_KEYS):
                own = self.stored(part.keys.keys_of(rows[start : start + COMPARED_KEYS]))
                pairs |= {key: (own[key], it) for key, it in part.stored(list(own)).items()}
                if len(pairs) >= COMPARED_KEYS * number // len(parts):
                    break
        return _likeness(pairs, metric, rewritten)


def _likeness(pairs: Pairs, metric: Metric, rewritten: Collection[str] = ()) -> Likeness:
    def compared(vector: Stored) -> Floats:
        return vector.under(metric if metric.is_distance else COSINE)

    # Zeros say nothing of a model, and a placeholder that many items have says it only once.
    telling = {compared(a).tobytes(): key for key, (a, b) in pairs.items() if a.norm and b.norm}
    if not (keys := list(telling.values())):
        return Likeness()
    new, old = (np.array([compared(pairs[key][side]) for key in keys]) for side in (0, 1))
    apart = float(np.median(_distances(new, np.roll(new, 1, axis=0))))
    # Far from the origin, the points of two models differ by a tiny share of their length.
    rounding = POINT_ROUNDING if metric.is_distance and apart else MIN_DISTANCE
    least = rounding * np.linalg.norm(new, axis=1)
    is_alike = _distances(new, old) <= np.maximum(TOLERANCE * apart, least)
    if metric.favours_length:
        ratios = np.array([pairs[key][0].norm / pairs[key][1].norm for key in keys])
        is_alike &= abs(ratios - 1) <= TOLERANCE
    counts = is_alike | [key not in rewritten for key in keys]
    return Likeness(int(is_alike.sum()), int(counts.sum()))


def _distances(some: Floats, others: Floats) -> Floats:
    return np.asarray(np.linalg.norm(some - others, axis=1))


def _folded(vector: Stored) -> Stored:
    """Adds up the dimensions in turns, which keeps distances roughly as they are."""
    turns = np.arange(len(vector.unit)) % LANDMARK_DIMENSIONS
    return Stored(np.bincount(turns, vector.unit).astype(np.float32), vector.norm)


def _as_text(vector: Stored) -> str:
    return base64.b64encode(np.append(vector.unit, vector.norm).astype("<f8").tobytes()).decode()


def _from_text(text: str) -> Stored:
    values = np.frombuffer(base64.b64decode(text), "<f8")
    return Stored(values[:-1].astype(np.float32), values[-1])
