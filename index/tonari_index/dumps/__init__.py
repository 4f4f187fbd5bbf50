"""All that a store holds of one index, read at one moment or loaded in bulk, for backups."""

from tonari_index.dumps.dump import Dumper
from tonari_index.dumps.sqlite import SqliteDumper
from tonari_index.sets.sqlite import SqliteStore
from tonari_index.sets.store import SetStore


def open_dumper(store: SetStore) -> Dumper:
    if isinstance(store, SqliteStore):
        return SqliteDumper(store)
    # redis-py is an extra, which this store has already found.
    from tonari_index.dumps.redis import RedisDumper
    from tonari_index.sets.redis import RedisStore

    assert isinstance(store, RedisStore)
    return RedisDumper(store)
