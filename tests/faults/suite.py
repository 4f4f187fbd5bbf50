"""Each fault takes a folder, a random generator and `full`, and yields lines of what it saw.

It raises at the first broken promise. Times and memory are judged only at full size.
"""

from tests.faults import (
    access,
    builds,
    damage,
    gauge,
    greed,
    key_sets,
    malformed,
    overload,
    stops,
    swaps,
)

FAULTS = {
    "swaps": swaps.run,
    "builds": builds.run,
    "damage": damage.run,
    "overload": overload.run,
    "stops": stops.run,
    "malformed": malformed.run,
    "access": access.run,
    "gauge": gauge.run,
    "many-sets": key_sets.many,
    "large-sets": key_sets.large,
    "hung-sets": key_sets.hung,
    "long-queries": greed.long_queries,
    "attributes": greed.attributes,
}
