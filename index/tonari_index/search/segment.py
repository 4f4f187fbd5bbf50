"""A segment: one matrix of rows that never changes, with its ways to search under each metric."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from tonari._core.checked_query import LISTED_METRICS
from tonari_index.format import bitmaps
from tonari_index.format.files import Files
from tonari_index.format.manifest import Manifest
from tonari_index.format.reach import Reach, read_dot_search
from tonari_index.native.kernel import Bitmap, Rows, Struct
from tonari_index.search.engines.engine import open_engine
from tonari_index.search.metrics import COSINE, DOT, EUCLIDEAN, METRICS, Metric
from tonari_index.search.planner import Planner, open_table
from tonari_index.search.terms.scorer import Columns, Scorer
from tonari_index.search.terms.values import Source, Values
from tonari_index.search.vectors import Vectors


class Segment(NamedTuple):
    """A segment, as one snapshot has it."""

    scorer: Scorer
    planners: Mapping[Metric, Planner]
    live: Bitmap | None = None
    """The rows that are neither deleted nor replaced, unless all are."""
    rows: Rows | None = None
    """The snapshot's number for each row, where that is not its own."""
    codes: Struct | None = None
    panels: Struct | None = None
    """The rows in 8 bits. Those of points are from their centre, and serve only a distance."""
    first: int = 0
    """The position of its first row."""
    live_count: int = 0

    def among(self, positions: Bitmap) -> Self:
        """Takes those of its rows as live whose positions are in the bitmap."""
        count = self.scorer.vectors.count
        live = positions[self.first // 64 :][: -(-count // 64)]
        living = bitmaps.count(live, count)
        return self._replace(live=live if living < count else None, live_count=living)

    def with_columns(self, columns: Columns) -> Self:
        return self._replace(scorer=self.scorer.with_columns(columns))

    def struct(self, metric: Metric, lengths: Struct | None) -> Struct:
        planner = self.planners[metric]
        vectors, engine = planner.vectors.under(metric), planner.engine
        return Struct(
            "Segment",
            vectors=vectors.struct,
            costs=planner.costs,
            rows=self.rows,
            live=self.live,
            lengths=lengths,
            lists=engine and engine.lists.structs[metric],
            rule=engine and engine.rule_struct(),
            table=planner.table,
            longest=vectors.longest() if metric.favours_length and planner.tries_longest else None,
            codes=self.codes,
            panels=self.panels if vectors is planner.vectors.under(EUCLIDEAN) else None,
            first=self.first,
            live_count=vectors.count if self.live is None else self.live_count,
        )


def open_segment(
    manifest: Manifest,
    files: Files,
    vectors: Vectors,
    values: Callable[[Source], Values],
    engine_name: str,
) -> Segment:
    """`values` gives what a score term reads of every row."""
    rule, target = manifest.stop_rule, manifest.recall_target
    engine = open_engine(engine_name, files, vectors, rule, target) if rule else None
    # With no reach, the lists answer nothing.
    planners = {COSINE: Planner(vectors, engine), EUCLIDEAN: Planner(vectors.under(EUCLIDEAN))}
    ruled, reach = METRICS[LISTED_METRICS[manifest.metric][-1]], Reach.read(files, vectors.count)
    planners[ruled] = Planner(vectors.under(ruled), engine, reach)
    # On disk the codes do without the longest rows, which opening would have to read.
    tries_longest = not vectors.on_disk if engine else engine_name == "kernel"
    planners[DOT] = Planner(vectors, tries_longest=tries_longest)
    # Where lengths differ so much, they rule out most of a scan, which FAISS then cannot beat.
    fitted = read_dot_search(files)
    if engine and fitted and not (engine.lists.fetch and tries_longest and vectors.longest()):
        planners[DOT] = replace(planners[DOT], engine=engine.under(fitted[0]), reach=fitted[1])
    for metric, planner in planners.items():
        if engine and vectors.on_disk and _has_codes_for(vectors, metric, ruled):
            planners[metric] = replace(planner, engine=planner.engine or engine, sweeps=True)
    if manifest.precomputed:
        own = METRICS[manifest.metric]
        planners[own] = replace(planners[own], table=open_table(files))
    return Segment(Scorer(vectors, values, engine.listing if engine else None), planners)


def _has_codes_for(vectors: Vectors, metric: Metric, ruled: Metric) -> bool:
    """Codes stand for directions from one centre. A row of zeros has none, but is still a point."""
    own = vectors.under(metric)
    return own is vectors.under(ruled) and (not metric.is_distance or bool(own.norms.all()))
