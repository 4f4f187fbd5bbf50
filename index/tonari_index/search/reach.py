"""How far the approximate search was measured to keep its recall. Past that, a query is a scan."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from tonari_index.format.files import Files

REACH = "lists.reach.json"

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

    @classmethod
    def fitted(cls, rows: int) -> Self:
        return cls(max(int(rows * FITTED_SHARE), FITTED_ROWS), FITTED_STRICTNESS)

    @classmethod
    def read(cls, files: Files, rows: int) -> Self:
        """The first release measured no further than it fitted, and wrote no such file."""
        if not files.has(REACH):
            return cls.fitted(rows)
        stated = json.load(files.mapped(REACH))
        return cls(stated["depth"], stated["strictness"])

    def write(self, folder: Path) -> None:
        (folder / REACH).write_text(json.dumps(asdict(self)))


NO_REACH = Reach(0, 1)
