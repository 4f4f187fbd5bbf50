"""A build onto an index that is being written to, and whose log is being trimmed."""

import re
from contextlib import ExitStack
from datetime import UTC, datetime
from unittest import mock

import numpy as np
import pytest

from tests.index.changes.life import SavedFile
from tests.redis_server import RedisServer
from tests.samples import clustered, names
from tonari import UnknownVersionError
from tonari_builder import BuildError, build, compact
from tonari_builder.live import compaction, replay
from tonari_builder.rollback import rollback
from tonari_index import Index
from tonari_index.changes import merge_policy

KEYS, VECTORS, ONE = names(30), clustered(30, 4), np.ones(4)


def shop(path, **options):
    return build(VECTORS, path, keys=KEYS, live=True, **options)


@pytest.fixture(params=["sqlite", "redis"])
def sets(request, monkeypatch):
    """Gives a store whose log keeps nothing that is sealed."""
    monkeypatch.setattr(merge_policy, "log_bytes", lambda _: 0)
    monkeypatch.setattr(compaction, "SHARED_LOG_SECONDS", 0)
    with ExitStack() as stack:
        yield stack.enter_context(RedisServer()).url if request.param == "redis" else None


@pytest.mark.parametrize("later", [[], ["later"]])
def test_a_replay_is_refused_only_if_the_log_has_lost_one_of_its_changes(tmp_path, sets, later):
    shop(tmp_path, sets=sets)
    (index := Index.open(tmp_path, sets=sets, follow=True)).delete("k0")
    too_early = datetime.now(UTC)
    index.upsert("trimmed", ONE)
    just_in_time = datetime.now(UTC)
    compact(tmp_path, sets=sets)
    index.upsert(later, [ONE] * len(later))
    with pytest.raises(BuildError, match="no longer reaches back") as refused:
        shop(tmp_path, sets=sets, replay_since=too_early)
    shop(tmp_path, sets=sets, replay_since=just_in_time)
    assert index.list_keys() == [*KEYS[1:], *later]
    shop(tmp_path, sets=sets, replay_since=re.search(r"only to (\S+):", str(refused.value))[1])
    assert index.list_keys() == [*KEYS[1:], *later]


def test_the_log_is_not_trimmed_while_a_build_needs_it(tmp_path, sets):
    shop(tmp_path, sets=sets)
    index, exported = Index.open(tmp_path, sets=sets, follow=True), datetime.now(UTC)

    def progress(stage, *_):
        index.upsert(stage, ONE)
        compact(tmp_path, sets=sets)

    shop(tmp_path, sets=sets, replay_since=exported, progress=progress)
    assert {"Reading", "Publishing"} <= set(index.list_keys())
    compact(tmp_path, sets=sets)
    with pytest.raises(BuildError, match="no longer reaches back"):
        shop(tmp_path, sets=sets, replay_since=exported)


@pytest.mark.parametrize("terms", [{"replay_since": "2020-01-01"}, {"drop_changes": True}])
def test_what_is_written_while_a_replay_is_sealed_is_sealed_too(tmp_path, monkeypatch, terms):
    shop(tmp_path)
    index, sizes = Index.open(tmp_path, follow=True), iter([9, 5, 2])

    def after_writes(work):
        def both(*given):
            done, size = work(*given), next(sizes)
            index.upsert([f"{size}/{it}" for it in range(size)], [ONE] * size)
            return done

        return both

    monkeypatch.setattr(replay, "MAX_REPLAYED", 2)
    with mock.patch.multiple(
        replay, surveyed=after_writes(replay.surveyed), catch_up=after_writes(replay.catch_up)
    ):
        assert shop(tmp_path, **terms).count == 46
    assert (len(index), index.info().changes) == (46, 2)


def test_a_store_that_is_set_back_to_before_a_rollback_takes_writes_again(tmp_path):
    for _ in range(2):
        shop(tmp_path)
    Index.open(tmp_path).delete("k0")
    saved = SavedFile(tmp_path)
    rollback(tmp_path)
    saved.put_back()
    with pytest.raises(UnknownVersionError, match="`tonari compact`"):
        Index.open(tmp_path).delete("k1")
    compact(tmp_path)
    assert Index.open(tmp_path).delete("k1") == 1


def test_a_store_that_is_set_back_after_a_rollback_is_mended_from_that_builds_files(tmp_path):
    for _ in range(2):
        shop(tmp_path)
    index, saved = Index.open(tmp_path, follow=True), SavedFile(tmp_path)
    index.delete("k0")
    compact(tmp_path)
    index.delete("k1")
    rollback(tmp_path)
    index.delete("k2")
    saved.put_back()
    assert index.list_keys() == Index.open(tmp_path).list_keys() == KEYS[3:]
