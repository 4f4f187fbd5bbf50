"""The items whose key or title has some typed words, best first."""

from functools import partial

import numpy as np

from tonari._wire.rpcs.browsing import MAX_TYPED_WORDS, FoundItems, TypedText
from tonari.errors import InvalidQueryError, quote
from tonari_index.format.attributes.columns import Attribute
from tonari_index.format.attributes.conditions import type_of
from tonari_index.format.entities import entity_key, stored_spelling
from tonari_index.search.by_filter.rows import first_rows, passing
from tonari_index.search.snapshot import AnySnapshot
from tonari_index.text.splitting import whole_key
from tonari_index.text.word_starts import IS_WHOLE, STARTS_SO, Marks, TypedWords

# These are the ranks that search.proto states.
AS_TYPED, IN_ANY_CASE, SAME_WORDS, SAME_START, ANYWHERE = range(5)
ROWS_PER_STEP = 1 << 16


def find_items(snapshot: AnySnapshot, call: TypedText) -> FoundItems:
    keys, typed = snapshot.items.keys, TypedWords(call.text)
    if len(typed.words) > MAX_TYPED_WORDS:
        raise InvalidQueryError(f"text has more than {MAX_TYPED_WORDS} words. Leave some out.")
    for name in call.attributes:
        if (kind := type_of(snapshot.attributes.types, name)) != "text":
            raise InvalidQueryError(f"{quote(name)} is of type {kind}. Name attributes of text.")
    ranks = {row: AS_TYPED for row in keys.find([call.text])[0].tolist() if row >= 0}
    if typed.words:
        ranks = _ranks_by_words(snapshot, call, typed) | ranks
    else:
        starting = keys.starting((call.text, stored_spelling(call.text)), call.limit)
        ranks = dict.fromkeys(starting.tolist(), SAME_START) | ranks
    best = sorted(ranks, key=lambda row: (ranks[row], row))[: call.limit]
    rows = np.array(best, np.int32)
    ordinals = snapshot.items.ordinals(rows).tolist()
    return FoundItems(keys.keys_of(rows), [ranks[it] for it in best], ordinals)


def _ranks_by_words(snapshot: AnySnapshot, call: TypedText, typed: TypedWords) -> dict[int, int]:
    """Gives at least the first `call.limit` rows of each rank."""
    keys, is_found = snapshot.items.keys, passing(snapshot, ())
    phrases = typed.words, TypedWords(entity_key(call.text)).words
    marks = np.concatenate([typed.marks(it, phrases) for it in keys.tables()])
    alike = np.flatnonzero(is_found & (marks & IS_WHOLE > 0)).astype(np.int32)
    for name in dict.fromkeys(call.attributes):
        marks |= snapshot.attributes.mapped(name, partial(_marks_of, typed), typed.dtype)
    is_found &= marks >= typed.every_word
    ranks: dict[int, int] = {}
    for rank, flag in (ANYWHERE, typed.every_word), (SAME_START, STARTS_SO), (SAME_WORDS, IS_WHOLE):
        rows = first_rows(is_found & (marks & flag > 0), 0, call.limit)
        ranks |= dict.fromkeys(rows.tolist(), rank)
    wanted, spelt = whole_key(call.text), zip(alike.tolist(), keys.keys_of(alike), strict=True)
    return ranks | {row: IN_ANY_CASE for row, key in spelt if whole_key(key) == wanted}


def _marks_of(typed: TypedWords, column: Attribute) -> Marks:
    column = column.by_row
    assert column.labels is not None
    # A row with no value has the place -1, and so the spare last mark.
    of_labels = np.pad(typed.marks(column.labels, [typed.words]), (0, 1))
    marks = np.empty(column.row_count, typed.dtype)
    for start in range(0, len(marks), ROWS_PER_STEP):
        rows = slice(start, start + ROWS_PER_STEP)
        marks[rows] = of_labels.take(column.values[rows])
    return marks
