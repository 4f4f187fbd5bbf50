"""The page to beat: what most users had, less this user's own."""

from collections.abc import Callable, Iterator, Mapping, Set
from copy import copy
from itertools import islice, tee
from typing import Any

import numpy as np

from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.result import IndexInfo
from tonari_sources.reader import batched

KEYS_PER_CALL = 1_000
_SETS = "exclude_sets", "optional_exclude_sets", "allow_sets"
_FILTERS = "exclude", "restrict_vocab", "where", *_SETS


def popular_pages(
    target: BlockingKeyedVectors, info: IndexInfo, options: Mapping[str, Any], ranked: list[str]
) -> Callable[[Set[str]], list[str]]:
    """Gives the page for a user's keys. It offers only what the filters let Tonari offer."""
    filters = {name: it for name, it in options.items() if name in _FILTERS}
    filters |= {"topn": KEYS_PER_CALL, "exact": True, "version": info.version}
    if options.get("allow") is not None:
        allowed = set(target.resolve(options["allow"]))
        ranked = [key for key in ranked if key in allowed]

    def eligible() -> Iterator[str]:
        for some in batched(ranked, KEYS_PER_CALL):
            passing = dict(target.most_similar(np.ones(info.dimensions), allow=some, **filters))
            yield from (key for key in some if key in passing)

    # Each copy starts at the top, and a key is tested only when the first of them reaches it.
    [keys] = tee(eligible(), 1)
    return lambda had: list(islice((it for it in copy(keys) if it not in had), options["topn"]))
