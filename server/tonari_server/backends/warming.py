"""The check warms a version's files, and a few searches do so for the code and its caches."""

from contextlib import suppress

import numpy as np

from tonari._core.checked_query import CheckedQuery
from tonari._core.steps import run
from tonari._wire.rpcs.searches import MOST_SIMILAR
from tonari.errors import InvalidQueryError, SettingsError
from tonari_index.opening import LocalBackend
from tonari_server.observe.logs import log

QUERIES = 8
# A search among all the rows might be a scan, and on disk would then read them all.
ROWS_ON_DISK = 16


def warm(backend: LocalBackend, *, is_reopened: bool, on_disk: bool) -> None:
    briefly = is_reopened or not backend.manifest.recall
    for vector in np.eye(1 if briefly else QUERIES, backend.manifest.dimensions, dtype=np.float32):
        query = CheckedQuery([(vector + 1, 1.0)], [], 10)
        if on_disk:
            query = query._replace(restrict_vocab=ROWS_ON_DISK)
        # Very long vectors may refuse this query, and still take others.
        with suppress(InvalidQueryError):
            run(backend.answer(MOST_SIMILAR, query))
    if backend.embedder:
        try:
            backend.embedder.queries(["warm"])
        except SettingsError as error:
            if not is_reopened:
                log.warning("%s answers every call but those with text. %s", backend.name, error)
