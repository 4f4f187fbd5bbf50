"""A fixed sequence of writes to items and key sets, and what an index holds after any of them."""

import random

import numpy as np

from tests.samples import names

KEYS, DIMENSIONS = names(1_000), 16
ACTIONS = ("upsert", "upsert", "update_attributes", "delete", "update_set", "replace_set")


class NumberedWrites:
    """Each write follows from its number alone, and a vector shows which write made it."""

    def __init__(self):
        self.made, self._items, self._sets = 0, {}, {}

    def state(self):
        return list(self._items.items()), {name: list(it) for name, it in self._sets.items()}

    def make(self, index=None):
        """Makes the next write in this model, and on `index` if there is one."""
        self.made = number = self.made + 1
        rng, items = random.Random(number), self._items
        action = rng.choice(ACTIONS) if items else "upsert"
        among = list(items) if action == "update_attributes" else KEYS
        keys = rng.sample(among, min(rng.randint(2, 200), len(among)))
        vectors, values = np.full((len(keys), DIMENSIONS), number), [{"n": number}] * len(keys)
        given = {"upsert": (keys, vectors, values), "update_attributes": (keys, values)}
        arguments, options = given.get(action, (keys,)), {}
        if action.endswith("_set"):
            name = f"set{rng.randrange(8)}"
            kept = [it for it in self._sets.get(name, ()) if it not in keys]
            self._sets[name] = [*kept, *keys][-300:] if action == "update_set" else keys
            arguments = name, keys
            options = {"keep_last": 300} if action == "update_set" else {}
        else:
            for key in keys:
                if action == "delete":
                    items.pop(key, None)
                else:
                    items[key] = number if action == "upsert" else items[key][0], number
        if index is not None:
            getattr(index, action)(*arguments, **options)

    def advance_to(self, state, first, last):
        """Goes on to that state, which one of the writes from `first` to `last` must have left."""
        while self.made < first or self.state() != state:
            assert self.made < last, "lost, half made, or of no one moment"
            self.make()


def found_in(index):
    keys = index.list_keys()
    each = zip(keys, index.get_vectors(keys).mean(axis=1), index.get_attributes(keys), strict=True)
    items = [(key, (round(vector), values["n"])) for key, vector, values in each]
    return items, {name: index.get_set(name) for name in index.list_sets()}
