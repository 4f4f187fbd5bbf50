"""Faults of replicas, shards and clusters, in the form that `tests.faults.suite` describes."""

from tests.scaling import builds, restarts, swaps

FAULTS = {
    "replicas": restarts.whole,
    "shard-replicas": restarts.of_a_shard,
    "swaps": swaps.run,
    "builds": builds.run,
}
