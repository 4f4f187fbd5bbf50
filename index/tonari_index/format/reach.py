"""How far the approximate search was measured to keep its recall. Past that, a query is a scan."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from tonari_index.format.files import Files
from tonari_index.format.manifest import StopRule, known_fields

REACH = "lists.reach.json"
DOT_SEARCH = "lists.dot.json"
"""The rule and the reach under "dot". Without this file, such a query is a scan."""

# The deepest exclusions that every stop rule is fitted on.
FITTED_SHARE, FITTED_ROWS = 0.03, 1_000
# An offset of 100 on pages of 10, which is about the longest page that every rule is fitted on.
FITTED_STRICTNESS = 11.0


@dataclass(frozen=True)
class Reach:
    """The hardest queries that the lists may answer."""

    depth: int
    """How many excluded rows may score above the page."""
    strictness: float
    boosted: float = 0
    """How much more strictly a boosted query is searched. At 0 it is a scan."""

    @classmethod
    def fitted(cls, rows: int) -> Self:
        return cls(max(int(rows * FITTED_SHARE), FITTED_ROWS), FITTED_STRICTNESS)

    @classmethod
    def read(cls, files: Files, rows: int) -> Self:
        """An index without the file was measured only as far as its stop rule was fitted."""
        if not files.has(REACH):
            return cls.fitted(rows)
        return known_fields(cls, json.load(files.mapped(REACH)))

    def write(self, folder: Path) -> None:
        (folder / REACH).write_text(json.dumps(asdict(self)))


NO_REACH = Reach(0, 0)


def read_dot_search(files: Files) -> tuple[StopRule, Reach] | None:
    if not files.has(DOT_SEARCH):
        return None
    stated = json.load(files.mapped(DOT_SEARCH))
    return known_fields(StopRule, stated["rule"]), known_fields(Reach, stated["reach"])


def write_dot_search(folder: Path, rule: StopRule, reach: Reach) -> None:
    (folder / DOT_SEARCH).write_text(json.dumps({"rule": asdict(rule), "reach": asdict(reach)}))
