"""A segment's sources of candidates and their costs, among which native/plan.c chooses."""

from dataclasses import dataclass, field

from tonari_index.format.files import Files
from tonari_index.format.on_disk import DiskArray
from tonari_index.format.reach import NO_REACH, Reach
from tonari_index.native.kernel import Struct
from tonari_index.search.engines.engine import Engine
from tonari_index.search.vectors import Vectors

TABLE_ROWS, TABLE_SCORES = "table.rows.npy", "table.scores.npy"

# What an approximate search costs, counted in rows scored exactly.
# Codes are a sixteenth of a vector's size, and a search for rare rows reads over a third of them.
COST_PER_ROW = 1 / 40
# Centroids are a quarter of a vector's size, and are then put in order.
COST_PER_LIST = 1
# Each result has several rivals, which are ranked and then read from far apart.
COST_PER_RESULT = 30
# Those are scattered rows. Rows that lie in one run cost less.
COST_IN_ORDER = 0.6
# So do those that can be ruled out by their bytes.
COST_BY_BYTES = 0.45

# A sweep of all the codes stands in for a scan of rows on disk, unless those are few.
# A row from a fast disk takes this long, among many that were asked for at once.
COST_PER_READ = 100
# Under a narrow filter, a sweep does little more for an entry than to look it up.
COST_PER_SWEPT = 1 / 100
# It then reads about this many rows for each result.
READ_PER_RESULT = 4

# A row read at random costs about three in a scan. Past this share of the eligible rows, the
# candidates lie too close together for the codes to tell apart, and the search gives way.
MAX_RESCORED = 1 / 3
# Estimates make a page seem up to this much deeper than it is.
DEPTH_OVERSTATED = 1.25
# Passing over an excluded row costs a fraction of scoring one. With more above the page than this
# share of the eligible rows, giving way any later would cost too much beside the scan itself.
MAX_PASSED_OVER = 1 / 5

# Scoring up to this share of the rows, by their bytes, costs less than finding them in the lists.
MAX_FAVOURED = 1 / 100

# A search through FAISS gives way once it has cost the share `MAX_RESCORED` of a scan. So it is
# begun only where a scan costs this many calls, and a result costs it this many times as much.
FAISS_CALLS_PER_SCAN, FAISS_PER_RESULT = 12, 8
# Up to this many excluded rows, comparing each candidate with them beats filling a bitmap.
MAX_MASKED = 256


def open_table(files: Files) -> Struct:
    """Opens the precomputed table of each key's nearest neighbours."""
    rows, scores = files.rows(TABLE_ROWS), files.rows(TABLE_SCORES)
    fields: dict[str, object] = {"width": rows.shape[1]}
    for name, it in (("rows", rows), ("scores", scores)):
        if isinstance(it, DiskArray):
            fields[f"{name}_on_disk"] = it.struct
        else:
            fields["precise_scores" if it.dtype == "f8" else name] = it
    return Struct("Table", **fields)


@dataclass
class Planner:
    """A segment's ways to search under one metric."""

    vectors: Vectors
    engine: Engine | None = None
    """It is `None` in a flat index."""
    reach: Reach = NO_REACH
    table: Struct | None = None
    tries_longest: bool = False
    """If so, the longest rows are searched first, where the metric favours them."""
    sweeps: bool = False
    """If so, the engine's codes stand in for a scan."""
    costs: Struct = field(init=False)

    def __post_init__(self) -> None:
        count, engine = self.vectors.count, self.engine
        lists = count * COST_PER_ROW + (engine.lists.count * COST_PER_LIST if engine else 0)
        faiss = engine and engine.lists.fetch
        favoured = count * MAX_FAVOURED
        if self.vectors.bytes is None:
            # Floats are four times as much to read, and far too much from a disk.
            favoured = 0 if self.vectors.on_disk else favoured / 4
        self.costs = Struct(
            "Costs",
            lists=lists + (FAISS_CALLS_PER_SCAN * faiss.call_cost if faiss else 0),
            per_result=COST_PER_RESULT * (FAISS_PER_RESULT if faiss else 1),
            in_order=COST_IN_ORDER,
            selected=1 if self.vectors.bytes is None else COST_BY_BYTES,
            max_rescored=MAX_RESCORED,
            max_passed_over=MAX_PASSED_OVER,
            all_by_faiss=faiss.cost_of_all if faiss else 0,
            max_strictness=self.reach.strictness,
            boosted_strictness=self.reach.boosted,
            read=COST_PER_READ if self.sweeps else 0,
            sweep=engine.lists.entries * COST_PER_SWEPT if engine else 0,
            read_per_result=READ_PER_RESULT,
            max_depth=min(int(self.reach.depth * DEPTH_OVERSTATED), 2**31 - 1),
            max_favoured=int(favoured),
        )
