"""JSON in which no object has a name twice. Keeping one of them would drop a filter in silence."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tonari.errors import InvalidQueryError, quote


class StrictJson:
    """`spellings` maps a name to another that means the same."""

    def __init__(self, what: str, spellings: Mapping[str, str] | None = None) -> None:
        self._what, self._spellings = what, spellings or {}
        self._decoder = json.JSONDecoder(object_pairs_hook=self._as_object)

    def read(self, text: str) -> Any:
        try:
            return self._decoder.decode(text)
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InvalidQueryError(f"{self._what} is not valid JSON: {cause}.") from None

    def _as_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(pairs) < 2:
            return fields
        if len(fields) < len(pairs):
            ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
            raise ValueError(f"one object has {quote(name)} twice")
        for name in self._spellings.keys() & fields:
            if (other := self._spellings[name]) in fields:
                raise ValueError(f"one object has both {quote(name)} and {quote(other)}")
        return fields
