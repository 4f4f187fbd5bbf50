"""Writes whose vectors come from text. They are embedded before the log is held."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from tonari._core.callers import keeping, stop_if_gone
from tonari._core.items import ItemChange, Values, as_value
from tonari._core.steps import Steps
from tonari._core.values import Floats
from tonari._wire.rpc import Backend
from tonari._wire.rpcs.items import GET_ATTRIBUTES, OUTDATED, Describe, Written
from tonari._wire.rpcs.lookups import GET_INFO, GET_VECTORS, LookUp
from tonari._wire.rpcs.texts import TextsToEmbed
from tonari.errors import (
    InvalidQueryError,
    OverloadedError,
    UnknownKeyError,
    UnknownVersionError,
    quote,
    quote_some,
    unknown_version,
)
from tonari.methods import unit
from tonari.result import IndexInfo
from tonari_index.search.backend import not_live
from tonari_index.text.documents import KEY
from tonari_index.text.embedding import item_text
from tonari_index.text.queries import embed_by

# A vector with less than this cosine to that of its item's text was given by a caller. A quantised
# model's own vectors vary a little with the processor.
MIN_COSINE_OF_OWN = 0.99
TRIES = 100

EmbedBy: TypeAlias = Callable[[Any, TextsToEmbed], Steps[Floats]]
"""Embeds by the model of that view."""


def has_text(change: ItemChange, text_columns: Sequence[str]) -> bool:
    """Says whether a write still has to be embedded."""
    if change.action == "upsert":
        return change.vectors is None
    if change.action != "update" or change.read_at is not None or not text_columns:
        return False
    return any(name in it for it in change.attributes or () if it for name in text_columns)


class TextWrite:
    """An upsert with no vectors, or an update of a text column, which becomes an upsert.

    An update reads the rest of its items. The log refuses it if they have changed since, and it
    is then made again, as either write is when a build brings another model.
    """

    def __init__(self, change: ItemChange, embed: EmbedBy = embed_by) -> None:
        # Text is in no space.
        self._change, self._embed = change._replace(space=""), embed
        self._embedded: dict[tuple[str, str], Floats] = {}

    def make(
        self, latest: Callable[[], Steps[Backend]], write: Callable[[ItemChange], Steps[Written]]
    ) -> Steps[Written]:
        """`latest` gives a view of the index as of its last write."""
        for _ in range(TRIES):
            stop_if_gone()
            info = yield from (view := (yield from latest())).answer(GET_INFO, None)
            if not info.live:
                raise not_live(info.name)
            if self._change.version not in ("", info.version):
                raise unknown_version(self._change.version, info.name, info.version)
            known = len(self._embedded)
            complete = self._upsert if self._change.action == "upsert" else self._update
            change = (yield from complete(view, info))._replace(version=info.version)
            if change.read_at is not None and len(self._embedded) > known:
                # The log is to be held only to look through the writes of the last moment.
                continue
            try:
                if (written := (yield from write(change))) != OUTDATED:
                    return written._replace(space="")
            except UnknownVersionError:
                now = yield from (yield from latest()).answer(GET_INFO, None)
                if now.version == info.version:
                    raise
        raise OverloadedError("Other writes kept changing these items first. Try again later.")

    def _upsert(self, view: Backend, info: IndexInfo) -> Steps[ItemChange]:
        change = self._change
        if not info.model:
            raise InvalidQueryError(
                f"The item {quote(change.keys[0])} has no vector. Give it one, or build the index "
                f"with --embed, whose model makes vectors from text."
            )
        texts = []
        for key, values in zip_longest(change.keys, change.attributes or ()):
            _check_has_text(key, values, info.text_columns)
            texts.append(_text_of(key, values, info.text_columns))
        return change._replace(vectors=(yield from self._vectors(view, info, texts)))

    def _update(self, view: Backend, info: IndexInfo) -> Steps[ItemChange]:
        keys, change = self._change.keys, self._change._replace(read_at=info.position)
        try:
            with keeping():
                stored = yield from view.answer(GET_ATTRIBUTES, Describe(keys, (), info.version))
        except UnknownKeyError:
            # The log refuses it, unless it has made this very write before.
            return change
        before = [{n: as_value(it) for n, it in own.items() if it != []} for own in stored.items]
        after = [
            old | (new or {}) for old, new in zip(before, change.attributes or (), strict=True)
        ]
        found = yield from view.answer(GET_VECTORS, LookUp(keys, version=info.version))
        old, new = (
            [_text_of(*it, info.text_columns) for it in zip(found.keys, values, strict=True)]
            for values in (before, after)
        )
        edited = np.flatnonzero([a != b for a, b in zip(old, new, strict=True)])
        # A vector that is not that of the old text is the caller's own, and stays.
        former = yield from self._vectors(view, info, [old[at] for at in edited])
        edited = edited[(unit(former) * found.unit[edited]).sum(axis=1) >= MIN_COSINE_OF_OWN]
        if not len(edited):
            return change
        vectors = found.vectors(norm=False)
        vectors[edited] = yield from self._vectors(view, info, [new[at] for at in edited])
        return change._replace(action="upsert", vectors=vectors, attributes=after)

    def _vectors(self, view: Backend, info: IndexInfo, texts: list[str]) -> Steps[Floats]:
        """Each text is embedded once, however often the write is tried."""
        own, version = self._embedded, info.version
        if new := list(dict.fromkeys(it for it in texts if (version, it) not in own)):
            vectors = yield from self._embed(view, TextsToEmbed(new, True, version))
            own |= {(version, text): it for text, it in zip(new, vectors, strict=True)}
        rows = [own[version, it] for it in texts]
        return np.array(rows, np.float32).reshape(len(texts), info.dimensions)


def _text_of(key: str, values: Values | None, columns: Sequence[str]) -> str:
    """As in a build, an item whose text is empty has its key embedded."""
    return item_text(key, values, columns) or key


def _check_has_text(key: str, values: Values | None, columns: Sequence[str]) -> None:
    """An item with no attributes would keep its own, and a misspelt column would pass unseen."""
    if any(it in (values or ()) for it in columns):
        return
    if KEY not in columns or (values is None and len(columns) > 1):
        raise InvalidQueryError(
            f"The item {quote(key)} has no vector, and no text to make one from. Give it the "
            f"attributes {quote_some([it for it in columns if it != KEY])}, or a vector."
        )
