"""Each held-out user's history, the keys that their page should hold, and the page to beat."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from copy import copy
from itertools import islice, tee
from typing import Any, NamedTuple

import numpy as np

from tonari.keyed_vectors import BlockingKeyedVectors
from tonari.result import IndexInfo
from tonari_jobs.histories import Histories, History
from tonari_sources.reader import batched

USERS_PER_STEP = 256
KEYS_PER_CALL = 1_000
_SETS = "exclude_sets", "optional_exclude_sets", "allow_sets"
_FILTERS = "exclude", "restrict_vocab", "where", *_SETS


class Trial(NamedTuple):
    """One user. Both sets hold keys as the index spells them, whichever alias a table used."""

    history: History
    had: set[str]
    wanted: set[str]


class Trials:
    """Goes through the users as often as it is asked to, holding only a few at a time."""

    def __init__(self, target: BlockingKeyedVectors, earlier: Histories, later: Histories) -> None:
        self._target, self._earlier, self._later = target, earlier, later
        self._resolved: dict[str, str | None] = {}
        self.users = self.events = self.repeats = self.unknown = 0
        for trial, held_out in self._all():
            self.users += bool(trial.wanted)
            self.events += len(trial.wanted)
            self.repeats += held_out - len(trial.wanted)
            self.unknown += sum(self._resolved.get(key, key) is None for key in trial.wanted)

    def steps(self) -> Iterator[list[Trial]]:
        return batched((trial for trial, _ in self._all() if trial.wanted), USERS_PER_STEP)

    def by_popularity(self) -> list[str]:
        """The histories' keys that the index has, by how many users had each, and then by name."""
        users = Counter(key for it in self._resolving(self._earlier) for key in self._keys(it))
        known = (key for key in users if self._resolved.get(key, key) is not None)
        return sorted(known, key=lambda key: (-users[key], key))

    def _all(self) -> Iterator[tuple[Trial, int]]:
        """Yields each trial and its count of held-out keys. Those in the history are not wanted."""
        pairs = ((self._earlier.of(it.user), it) for it in self._later)
        both = self._resolving(it for pair in pairs for it in pair)
        for earlier, later in zip(both, both, strict=True):
            had, held_out = self._keys(earlier), self._keys(later)
            yield Trial(earlier, had, held_out - had), len(held_out)

    def _resolving(self, histories: Iterable[History]) -> Iterator[History]:
        for step in batched(histories, USERS_PER_STEP):
            if new := list({key for it in step for key in it.keys if key not in self._resolved}):
                self._resolved.update(zip(new, self._target.resolve(new), strict=True))
            yield from step

    def _keys(self, history: History) -> set[str]:
        return {self._resolved[key] or key for key in history.keys}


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
