"""The state machine with backups, copies, and stores that go back in time.

python -m tests.index.changes.life FIRST_SEED SEEDS STEPS
"""

import shutil
import sqlite3
import sys
import tempfile
import traceback
from contextlib import closing
from copy import deepcopy
from pathlib import Path

import pytest
import redis

from tests.index.changes.machine import Machine
from tests.redis_server import RedisServer
from tonari import SetStoreError, UnknownVersionError
from tonari_builder import backup, restore
from tonari_builder.stores import fork
from tonari_index import Index


class SavedFile:
    """The SQLite file beside an index, as it was."""

    def __init__(self, path):
        self._path, self._copy = path / "sets.sqlite", sqlite3.connect(":memory:")
        with closing(sqlite3.connect(self._path)) as db:
            db.backup(self._copy)

    def put_back(self):
        with closing(sqlite3.connect(self._path)) as db, closing(self._copy):
            self._copy.backup(db)


class SavedRedis:
    """Every key of a Redis, as it was."""

    def __init__(self, url):
        self._client = client = redis.Redis.from_url(url)
        self._values = {key: client.dump(key) for key in client.scan_iter()}

    def put_back(self):
        with self._client, self._client.pipeline() as steps:
            steps.flushdb()
            for key, value in self._values.items():
                steps.restore(key, 0, value)
            steps.execute()


class Life(Machine):
    """It goes on in each restored index and each copy. If it has shards, their number varies."""

    backed_up = saved = None

    def moves(self):
        more = {self.back_up: 1.5, self.restore: 0.7, self.copy: 0.7}
        return super().moves() | more | {self.set_store_back: 2}

    def sharding(self):
        return {"shards": self.random.randint(1, 3)} if "shards" in self.options else {}

    def close(self):
        self.index.close()

    def new_path(self):
        return self.folder / f"{self.path.name}-{len(self.done)}" / self.path.name

    def go_on_in(self, path):
        """What then happens to the index that it leaves must not reach this one."""
        self.index.delete(self.index.list_keys(0, 3))
        self.path, self.saved = path, None
        self.restart()

    def back_up(self):
        place = self.path.with_suffix(".backup")
        try:
            backup(self.path, place, sets=self.store)
        except SetStoreError as error:
            # After a store went back, the last backup may be the only copy of some changes.
            if "that the index has lost" not in str(error):
                raise
            shutil.rmtree(place)
            backup(self.path, place, sets=self.store)
        self.backed_up = place, deepcopy(self.history)

    def restore(self):
        if self.backed_up:
            place, self.history = self.backed_up[0], deepcopy(self.backed_up[1])
            restore(place, path := self.new_path(), sets=self.store)
            self.go_on_in(path)

    def copy(self):
        # This waits for any compaction, which would remove files while they are copied.
        self.restart()
        path, without_log = self.new_path(), shutil.ignore_patterns("sets.sqlite*")
        shutil.copytree(self.path, path, ignore=without_log)
        with pytest.raises(SetStoreError):
            Index.open(path)
        if self.store:
            with Index.open(path, sets=self.store) as replica:
                assert replica.list_keys() == list(self.model.vectors)
            fork(path, sets=self.store)
        else:
            shutil.copytree(self.path, path, dirs_exist_ok=True)
        self.go_on_in(path)

    def set_store_back(self):
        """Saves the store or, the next time, returns it to that state under the open index."""
        history = self.history
        if not self.saved:
            store = SavedRedis(self.store) if self.store else SavedFile(self.path)
            self.saved = store, dict(history.sets), len(history.log), self.model.version
            return
        (store, history.sets, writes, version), self.saved = self.saved, None
        store.put_back()
        try:
            # A write makes the index look, and so put back what it has read.
            assert self.index.delete([]) == 0
        except UnknownVersionError as error:
            # With no write since, the store has lost only which build takes them.
            if version == self.model.version or "`tonari compact`" not in str(error):
                raise
            self.compact()
            assert self.index.delete([]) == 0
        history.note_mending(writes)


def main(first, seeds, steps):
    failed = []
    for seed in range(first, first + seeds):
        with tempfile.TemporaryDirectory() as folder, RedisServer() as server:
            options = [{}, {"shards": 2}][seed % 2] | [{}, {"sets": server.url}][seed // 2 % 2]
            try:
                with closing(Life(Path(folder), seed, **options)) as life:
                    life.run(steps)
            except (Exception, pytest.fail.Exception):
                failed.append(seed)
                print(f"Seed {seed}, with {options}:", traceback.format_exc(), flush=True)
    print(f"{seeds - len(failed)} of {seeds} seeds passed.", *failed)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
