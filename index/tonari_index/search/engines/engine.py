"""The lists as the kernel searches them, under one stop rule."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from tonari._core.values import Floats
from tonari.errors import SettingsError, quote
from tonari_index.format.files import Files
from tonari_index.format.manifest import FACTORS, ROTATION, StopRule
from tonari_index.native.kernel import BLOCK_ROWS, Listing, Struct, native
from tonari_index.native.panels import panels_of
from tonari_index.search.engines.faiss_fetch import FaissFetch
from tonari_index.search.engines.faiss_lists import FAISS_INDEX, FaissLists, UnknownLayoutError
from tonari_index.search.engines.packed_lists import CODE_FIT, SPREADS, STRAYS, TWINS, PackedLists
from tonari_index.search.metrics import METRICS, Metric
from tonari_index.search.vectors import Vectors

ENGINES = ("kernel", "faiss")
# FAISS's search stops after a round that brought hardly any of the best estimates: fewer than this
# share of the misses that the recall target allows.
FAISS_LATE_PER_MISS = 0.5
# A probe is given the strays if the lists drop this many times the usual of it, and this much more.
STRAY_PROBE = 1.5, 0.08


class Lists:
    """The lists' struct for each metric. With `fetch`, FAISS reads their codes."""

    def __init__(self, packed: PackedLists, files: Files, fetch: FaissFetch | None = None) -> None:
        self.count, self.fetch = len(packed.sizes), fetch
        spare = len(packed.scales) - self.count
        centroids = Struct(
            "Panels",
            values=packed.centroids,
            scales=packed.scales,
            centre=packed.centre,
            count=self.count,
            dim=len(packed.routed),
        )
        fit = np.pad(files.array(SPREADS), [(0, 0), (0, spare)], constant_values=1)
        whole, errors = packed.listing, files.array(CODE_FIT)[1]
        sizes, projection = whole.sizes, _projection(files, packed.centre, errors)
        self.entries = entries = int(sizes.sum())
        # Either every row has a second entry, or none has.
        self.copies = int(np.count_nonzero(whole.ids == whole.ids[0]))
        self.listings = {
            it: _with_fronts(whole) if it.favours_length and not fetch else whole
            for it in METRICS.values()
        }
        self.structs: dict[Metric, Struct] = {}
        for metric, listing in self.listings.items():
            parts = len(listing.sizes) // len(sizes)
            spreads, gains, noises, roundings = np.tile([*fit, packed.scales], parts)
            self.structs[metric] = Struct(
                "Lists",
                codes=None if fetch else packed.codes,
                faiss=fetch,
                **listing._asdict(),
                spreads=spreads,
                gains=gains,
                noises=noises,
                roundings=roundings,
                centroids=centroids,
                routed=packed.routed,
                projection=projection,
                strays=strays_in(files),
                factors=files.optional(FACTORS),
                twins=None if fetch else files.optional(TWINS),
                codebook=packed.codebook,
                errors=errors,
                count=len(listing.sizes),
                parts=parts,
                rows=entries // self.copies,
                entries=entries,
                dim=len(packed.centre),
                places=len(packed.ids),
                subspaces=len(packed.codebook),
                block_bytes=packed.codes.shape[1],
            )


def _projection(files: Files, centre: Floats, errors: Floats) -> Struct | None:
    if not files.has(ROTATION):
        return None
    count, dimensions = (matrix := files.array(ROTATION)).shape
    values, scales = panels_of(matrix)
    return Struct(
        "Projection",
        directions=Struct("Panels", values=values, scales=scales, count=count, dim=dimensions),
        centre=np.einsum("i,ij->j", centre, matrix),
        dropped_error=errors[count:].sum() / max(dimensions - count, 1),
        max_dropped=STRAY_PROBE[0] * files.array(CODE_FIT)[0, -1] + STRAY_PROBE[1],
    )


def strays_in(files: Files) -> Struct | None:
    if not files.has(STRAYS):
        return None
    return Struct("Strays", rows=(rows := files.array(STRAYS)), count=len(rows))


def _with_fronts(whole: Listing) -> Listing:
    """Where lengths count, most results lie among a list's longest rows, in its first block.

    As a list of its own, that block is scanned for many queries that never reach the rest.
    """
    ids, starts, sizes = whole
    fronts = np.minimum(sizes, BLOCK_ROWS)
    return Listing(ids, np.hstack([starts, starts + fronts]), np.hstack([fronts, sizes - fronts]))


@dataclass(frozen=True)
class Engine:
    """Lists that are searched for a recall `target`. FAISS takes only the rule's margin."""

    lists: Lists
    target: float
    rule: StopRule

    @property
    def name(self) -> str:
        return "faiss" if self.lists.fetch else "kernel"

    def listing(self, metric: Metric) -> Listing:
        return self.lists.listings[metric]

    def under(self, rule: StopRule) -> "Engine":
        return replace(self, rule=rule)

    def rule_struct(self) -> Struct:
        rule = self.rule
        late_per_miss = FAISS_LATE_PER_MISS if self.lists.fetch else rule.late_per_miss
        # A stored rule may weigh only the first of the features.
        usual = rule.weights, rule.least, rule.ceiling
        weights, least, ceiling = (
            np.array([[*it, *[0] * (native.FEATURES - len(it))] for it in both], np.float32)
            for both in zip(usual, rule.for_keys or usual, strict=True)
        )
        return Struct(
            "StopRule",
            weights=weights,
            least=least,
            ceiling=ceiling,
            longest_page=StopRule.longest_page if self.lists.fetch else rule.longest_page,
            tolerance=rule.tolerance,
            per_strictness=rule.per_strictness,
            margin=rule.margin,
            max_late=late_per_miss * (1 - self.target),
        )


def check_engine(name: object) -> None:
    if name not in ENGINES:
        raise SettingsError(f'engine is "kernel" or "faiss", not {quote(name)}.')


def open_engine(name: str, files: Files, vectors: Vectors, rule: StopRule, target: float) -> Engine:
    """Opens the engine that was asked for, or else the one that can run."""
    if name == "kernel":
        try:
            packed = PackedLists.read(files) or FaissLists.read(files).pack(vectors.count)
            return Engine(Lists(packed, files), target, rule)
        except UnknownLayoutError as error:
            warnings.warn(
                f"{error} Searching through FAISS's own API instead, which is slower. Upgrade "
                f'Tonari, or choose engine="faiss" (--engine faiss) to silence this.',
                RuntimeWarning,
                stacklevel=1,
            )
    if not files.has(FAISS_INDEX) and (only := PackedLists.read(files)):
        packed, lists = only, FaissLists.unpack(only, files, vectors.count)
    else:
        packed = (lists := FaissLists.read(files)).pack(vectors.count, with_codes=False)
    fetch = FaissFetch(lists, packed.listing.places().astype(np.int32), vectors.count)
    return Engine(Lists(packed, files, fetch), target, rule)
