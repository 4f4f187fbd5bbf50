"""JSON in which no object has a name twice. Keeping one of them would drop a filter in silence."""

import json
from collections import Counter
from typing import Any

from tonari.errors import InvalidQueryError, quote


class StrictJson:
    """Reads JSON. Its errors call the text `what`."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._decoder = json.JSONDecoder(object_pairs_hook=self._as_object)

    def read(self, text: str) -> Any:
        try:
            return self._decoder.decode(text)
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InvalidQueryError(f"{self._what} is not valid JSON: {cause}.") from None

    def _as_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
            raise ValueError(f"one object has {quote(name)} twice")
        return fields
