"""Faults of replicas, shards and clusters, in the form that `tests.faults.suite` describes."""

from tests.faults.suite import on_each
from tests.scaling import builds, restarts, swaps

FAULTS = {
    **on_each("replicas", restarts.whole),
    **on_each("shard-replicas", restarts.of_a_shard, ["grpcio", "http"]),
    "swaps": swaps.run,
    "builds": builds.run,
}
