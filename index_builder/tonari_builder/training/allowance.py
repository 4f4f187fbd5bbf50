"""What a build needs of memory, and how it shares out what it is allowed.

The figures are upper estimates of the resident set, mapped pages included. They depend on nothing
that is measured during the build, so that one source and one bound always give one index.
"""

import math
from dataclasses import dataclass
from typing import Self

from tonari_builder.threads import thread_count
from tonari_builder.training import boosting
from tonari_builder.training.lists import projection, train
from tonari_index.format.residency import Size, format_size, memory_bound, parse_size
from tonari_index.recall.workloads import metrics_of
from tonari_index.search.metrics import METRICS
from tonari_sources.errors import BuildError
from tonari_sources.ingest import Extent

# Python with its libraries, and the steps' buffers, some of which each thread has.
BASE, PER_THREAD = 270_000_000, 16_000_000

# The rest are bytes for each row, unless they say otherwise.
# A key is a string in a dict while the source is read, and then an entry of the key table.
PER_KEY, PER_KEY_BYTE = 160, 3
# A table of items is copied in the rows' order, and again as it is stored.
ITEM_COPIES = 2
# An alias and its target are strings, in a list and in a few dicts.
PER_ALIAS = 500
# A sharded build keeps each row's place in the source. It holds all the keys only if they come as
# a list, or while items or aliases are matched with them.
PER_SHARDED_ROW, PER_LISTED_KEY = 8, 90
# A row's length, its number, and the scale of its bytes.
PER_ROW = 16
# Finding the distinct rows, choosing their lists, and filling those.
TRAINING_PER_ROW = 48
# For each dimension: the rows that the codebook is trained on, and the copies made of them.
TRAINING_PER_DIMENSION = 150_000
# Training makes do with this share of its usual sample.
MIN_SAMPLE_SHARE = 0.25
# An entry of a list has an id and a factor beside its code. A column has a number for each row,
# and one for each entry.
PER_ENTRY, COLUMN_PER_ROW, COLUMN_PER_ENTRY = 8, 8, 4
# Each thread scores all rows for a query's region, or marks those that it has seen.
THREAD_PER_ROW = 7
# With room for fewer products than this, calibration would read the rows too many times.
MIN_PRODUCTS = 12
# The products take only this share of the room, so that an estimate may be somewhat too low.
PRODUCTS_SHARE = 0.8
# With the rows in memory, there are also the workloads' exclusions and two oracles' products, and
# the table twice over.
CALIBRATING_PER_ROW, PER_TABLE_ENTRY = 1_500, 24


@dataclass(frozen=True)
class Allowance:
    """The bound on the memory of a build of so many rows."""

    bound: int
    rows: int
    dimensions: int
    metric: str

    @classmethod
    def of(cls, memory: Size | None, rows: int, dimensions: int, metric: str) -> Self:
        return cls(memory_bound(memory), rows, dimensions, metric)

    def holds_rows(self, table_width: int) -> bool:
        """Says whether all can stay in memory: the rows, their bytes, and whatever is made."""
        per_row = 5 * self.dimensions + CALIBRATING_PER_ROW + PER_TABLE_ENTRY * table_width
        others = max(self._training(1), self._calibrating(2) + self._lists(2))
        return others + self.rows * per_row <= self.bound

    @property
    def holds_second_lists(self) -> bool:
        return self._calibrating(2) + self._lists(2) <= self.bound

    @property
    def for_sample(self) -> int:
        """The bytes left for the rows that the centroids are trained on."""
        return max(self.bound, self.least) - self._training(0)

    def products(self, copies: int) -> int:
        """Counts the queries whose products with the rows fit, while the lists are unmapped."""
        room = (self.bound - self._calibrating(copies)) * PRODUCTS_SHARE
        return max(int(room / (4 * self.rows)), MIN_PRODUCTS)

    @property
    def least(self) -> int:
        """What is needed once the source is read, with the rows on disk."""
        searching = max(self._lists(1), 4 * self.rows * MIN_PRODUCTS)
        return max(self._training(MIN_SAMPLE_SHARE), self._calibrating(1) + searching)

    def _training(self, share: float) -> int:
        lists = train.list_count(self.rows)
        sampled = min(self.rows, lists * train.TRAINING_ROWS_PER_LIST) * share
        own = TRAINING_PER_ROW * self.rows + (TRAINING_PER_DIMENSION + 16 * lists) * self.dimensions
        own += projection.bytes_to_choose(self.dimensions)
        return _base() + own + math.ceil(sampled * train.bytes_per_sampled(self.dimensions))

    def _calibrating(self, copies: int) -> int:
        """Counts what stays throughout, with each row in so many lists."""
        has_lengths = METRICS[self.metric].weighs_lengths
        columns = (len(boosting.SHAPES) + has_lengths) * len(metrics_of(self.metric))
        per_row = PER_ROW + columns * (COLUMN_PER_ROW + copies * COLUMN_PER_ENTRY)
        return _base() + self.rows * (per_row + THREAD_PER_ROW * thread_count())

    def _lists(self, copies: int) -> int:
        return copies * self.rows * (projection.max_code_bytes(self.dimensions) + PER_ENTRY)


@dataclass(frozen=True)
class Needs:
    """Refuses a bound that is too small for a source, with the items and aliases that join it.

    The default bound is overrun instead, since the estimates err on the safe side.
    """

    memory: Size | None
    metric: str
    item_bytes: int
    aliases: int

    def check(self, read: Extent) -> None:
        """Judges a plain build by what is known of its source so far."""

        def needed(rows: int) -> int:
            # Aliases are resolved through a second dict of the keys.
            keys, own = rows * PER_KEY // 2 if self.aliases else 0, read._replace(rows=rows)
            return max(self._of_index(own, keys + self._held), self._joining(own))

        need = needed(read.rows)
        if self.memory is None or need <= (bound := parse_size(self.memory)):
            return
        what = f"{_shape(read)} need {format_size(need)}"
        if not read.is_whole:
            further = format_size(needed(read.rows + 1_000_000) - need)
            what = f"the first {what}, and each further million up to {further}"
        raise _too_little(bound, what, "build the index with --shards")

    def for_each_shard(
        self, whole: Extent, largest: int, lists_keys: bool, is_here: bool
    ) -> int | None:
        """Gives a shard's bound. If it `is_here`, it shares this process's with the whole build."""
        if self.memory is None:
            return None
        kept = PER_SHARDED_ROW * whole.rows
        beside = kept + self._held if is_here else 0
        of_shard = self._of_index(whole._replace(rows=largest), 0) + beside
        of_whole = kept + (self._joining(whole) if lists_keys or self._held else _base())
        if (need := max(of_shard, of_whole)) <= (bound := parse_size(self.memory)):
            return bound - beside
        what = f"{_shape(whole)}, with up to {largest:,} in a shard, need {format_size(need)}"
        if of_shard >= of_whole:
            raise _too_little(bound, what, "use more --shards")
        raise _too_little(bound, what, "keep the keys and attributes in the source's own table")

    @property
    def _held(self) -> int:
        return self.item_bytes + PER_ALIAS * self.aliases

    def _joining(self, read: Extent) -> int:
        keys = math.ceil(read.rows * (PER_LISTED_KEY + read.key_bytes))
        return _base() + keys + self._held + ITEM_COPIES * self.item_bytes

    def _of_index(self, read: Extent, beside_keys: int) -> int:
        keys = math.ceil(read.rows * (PER_KEY + PER_KEY_BYTE * read.key_bytes))
        searching = Allowance(0, read.rows, read.dimensions, self.metric).least
        return max(_base() + keys + beside_keys, searching)


def _shape(read: Extent) -> str:
    return f"{read.rows:,} rows of {read.dimensions:,} dimensions"


def _too_little(bound: int, what: str, otherwise: str) -> BuildError:
    return BuildError(
        f"{format_size(bound)} of memory is too little: {what}. Give --memory (memory=) at least "
        f"that, or {otherwise}."
    )


def _base() -> int:
    return BASE + PER_THREAD * thread_count()
