"""The log of changes to a live index's items, which is kept where its key sets are."""

from tonari_index.changes.log.records import ItemLog
from tonari_index.changes.log.sqlite import SqliteLog
from tonari_index.sets.sqlite import SqliteStore
from tonari_index.sets.store import SetStore


def open_log(store: SetStore) -> ItemLog:
    if isinstance(store, SqliteStore):
        return SqliteLog(store)
    # redis-py is an extra, which this store has already found.
    from tonari_index.changes.log.redis import RedisLog
    from tonari_index.sets.redis import RedisStore

    assert isinstance(store, RedisStore)
    return RedisLog(store)
