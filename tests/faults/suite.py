"""Each fault takes a folder, a random generator and `full`, and yields lines of what it saw.

It raises at the first broken promise. Times and memory are judged only at full size.
"""

from functools import partial

from harness.programs import TRANSPORTS
from tests.faults import (
    access,
    builds,
    damage,
    events,
    flood,
    gauge,
    greed,
    key_sets,
    malformed,
    overload,
    stops,
    swaps,
)


def on_each(name, run, transports=TRANSPORTS):
    return {f"{name}/{it}": partial(run, transport=it) for it in transports}


FAULTS = {
    **on_each("swaps", swaps.run),
    **on_each("overload", overload.run),
    **on_each("flood", flood.run, ["native", "http"]),
    **on_each("stops", stops.run),
    **on_each("malformed", malformed.run),
    **on_each("access", access.run),
    "builds": builds.run,
    "damage": damage.run,
    "gauge": gauge.run,
    "many-sets": key_sets.many,
    "large-sets": key_sets.large,
    "hung-sets": key_sets.hung,
    "killed-records": events.run_kills,
    "long-queries": greed.long_queries,
    "attributes": greed.attributes,
}
