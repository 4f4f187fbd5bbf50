"""The columns of score terms for a stack's segments, whose rows later layers give new values."""

import numpy as np

from tonari_index.changes.snapshot.attributes import LayeredAttributes
from tonari_index.format import bitmaps
from tonari_index.native.kernel import Struct
from tonari_index.search.metrics import Metric
from tonari_index.search.segment import Segment
from tonari_index.search.terms.scorer import MAX_LISTED
from tonari_index.search.terms.values import Source, read_values


def first_column(
    attributes: LayeredAttributes, segment: Segment, source: Source, metric: Metric
) -> Struct:
    """Patches the column of the segment's own values, which outlasts any one stack."""
    scorer, name = segment.scorer, source[0]
    is_stored = attributes.continues(name)
    column = scorer.column(source, metric) if is_stored else scorer.blank_column(source, metric)
    is_living = _living(segment)
    is_stale = attributes.changed(name)[: len(is_living)] & is_living
    # A dead row's value does no harm, unless it would put the scores out of range.
    if column.fields.get("largest", 0) > MAX_LISTED:
        is_stale |= ~is_living
    if not len(rows := np.flatnonzero(is_stale).astype(np.int32)):
        return column
    values = read_values(attributes, rows, source, is_living[rows])
    return scorer.changed_column(column, rows, values, metric)


def sealed_column(
    attributes: LayeredAttributes, segment: Segment, source: Source, metric: Metric
) -> Struct:
    assert segment.rows is not None
    values = read_values(attributes, segment.rows, source, _living(segment))
    return segment.scorer.column_of(source, values, metric)


def _living(segment: Segment) -> np.typing.NDArray[np.bool_]:
    count = segment.scorer.vectors.count
    return np.ones(count, bool) if segment.live is None else bitmaps.to_mask(segment.live, count)
