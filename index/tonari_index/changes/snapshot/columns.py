"""The columns of score terms for a stack's segments, whose rows later layers give new values."""

import numpy as np

from tonari_index.changes.snapshot.attributes import LayeredAttributes
from tonari_index.format import bitmaps
from tonari_index.native.kernel import Struct
from tonari_index.search.metrics import Metric
from tonari_index.search.segment import Segment
from tonari_index.search.terms import MAX_LISTED, Source, column_values


def first_column(
    attributes: LayeredAttributes, segment: Segment, source: Source, metric: Metric
) -> Struct:
    """Patches the column of the segment's own values, which outlasts any one stack."""
    scorer, name = segment.scorer, source[0]
    is_stored = attributes.continues(name)
    column = scorer.column(source, metric) if is_stored else scorer.blank_column(metric)
    is_living = _living(segment)
    is_stale = attributes.changed(name)[: len(is_living)] & is_living
    # A dead row's value does no harm, unless it would put the scores out of range.
    if column.fields["largest"] > MAX_LISTED:
        is_stale |= ~is_living
    if not len(rows := np.flatnonzero(is_stale).astype(np.int32)):
        return column
    values = np.where(is_living[rows], attributes.numbers_of(rows, name), np.nan)
    return scorer.changed_column(column, rows, column_values(source, values), metric)


def sealed_column(
    attributes: LayeredAttributes, segment: Segment, source: Source, metric: Metric
) -> Struct:
    assert segment.rows is not None
    values = np.where(_living(segment), attributes.numbers_of(segment.rows, source[0]), np.nan)
    return segment.scorer.column_of(column_values(source, values), metric)


def _living(segment: Segment) -> np.typing.NDArray[np.bool_]:
    count = segment.scorer.vectors.count
    return np.ones(count, bool) if segment.live is None else bitmaps.to_mask(segment.live, count)
