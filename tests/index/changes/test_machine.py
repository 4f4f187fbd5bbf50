"""Whatever is written, compacted, built or rolled back, every answer is the model's."""

from contextlib import ExitStack, closing
from unittest import mock

import pytest

from tests.index.changes.life import Life
from tests.index.changes.machine import Machine
from tests.redis_server import RedisServer
from tests.samples import lists_at_no_cost
from tonari_builder import build
from tonari_builder.training import boosting, judging, refill, tuning
from tonari_builder.training.lists import train
from tonari_index.recall import workloads


@pytest.mark.parametrize(
    ("seed", "options"),
    list(
        enumerate(
            [
                {},
                {"metric": "dot"},
                {"precompute": 6},
                {"shards": 3},
                {"shards": 2, "metric": "dot"},
            ]
        )
    ),
)
def test_a_scanned_index(tmp_path, seed, options):
    machine = Machine(tmp_path, seed, **options)
    machine.run(70)
    if seed in (2, 3):
        machine.upsert()
        machine.delete()
        machine.check_bulk()


@pytest.mark.parametrize("options", [{"precompute": 6}, {"metric": "dot"}])
def test_an_index_with_lists(tmp_path, options):
    def with_lists(*given, **more):
        info = build(*given, **more, allow_low_recall=True)
        assert info.kind == "ivf"
        return info

    with (
        mock.patch.multiple(tuning, MIN_ROWS=20, MIN_VALUES=0, MIN_SPEED_UP=0),
        mock.patch.multiple(train, MIN_ROWS_PER_LIST=8),
        mock.patch.multiple(refill, SPOT_QUERIES=8),
        mock.patch.object(workloads, "QUERIES", 8),
        mock.patch.multiple(boosting, STRICTNESSES=(4.0,)),
        mock.patch.object(judging, "meets", return_value=True),
        # At this size the planner would always scan.
        lists_at_no_cost(),
    ):
        Machine(tmp_path, 7, builder=with_lists, **options).run(40)


def test_with_the_log_in_redis(tmp_path):
    with RedisServer() as redis:
        Machine(tmp_path, 8, sets=redis.url).run(60)
        Machine(tmp_path, 9, sets=redis.url, shards=2).run(30)


@pytest.mark.parametrize("options", [{}, {"shards": 2}], ids=["plain", "sharded"])
@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_through_backups_copies_and_stores_that_go_back(tmp_path, store, options):
    with ExitStack() as stack:
        sets = stack.enter_context(RedisServer()).url if store == "redis" else None
        life = stack.enter_context(closing(Life(tmp_path, 10, sets=sets, **options)))
        life.run(50)
