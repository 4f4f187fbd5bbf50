"""Make up a shop's attributes for any vectors, distributed like those of Debian's packages.

    python -m benchmarks.catalogue VECTORS.npy KEYS.json ITEMS.jsonl

Give the file to `tonari build --items`. The same vectors always get the same attributes.
"""

import argparse
import json
from pathlib import Path

import numpy as np

SECTIONS, SECTION_DECAY = 58, 0.9
"""Each section has this share of the items of the one before it."""
REGIONS, IN_REGIONS_SECTION = 100, 0.85
"""Neighbours often share a section, and that is what makes a cap on each section costly."""


def attributes(vectors: np.ndarray) -> dict[str, list]:
    """Return each attribute's value for each row."""
    rng, count = np.random.default_rng(0), len(vectors)
    shares = SECTION_DECAY ** np.arange(SECTIONS)
    shares /= shares.sum()
    centres = vectors[rng.choice(np.flatnonzero(vectors.any(axis=1)), REGIONS)]
    region = (vectors @ (centres / np.linalg.norm(centres, axis=1)[:, None]).T).argmax(axis=1)
    sections = np.where(
        rng.random(count) < IN_REGIONS_SECTION,
        rng.choice(SECTIONS, REGIONS, p=shares)[region],
        rng.choice(SECTIONS, count, p=shares),
    )
    return {
        "kilobytes": rng.lognormal(5.8, 2.1, count).astype(int).tolist(),
        # Half have none, and one in 2n has n or more.
        "dependents": (0.5 / (1 - rng.random(count))).astype(int).tolist(),
        "section": [f"section-{number}" for number in sections],
    }


def write_items(path: Path, vectors: np.ndarray, keys: list[str]) -> None:
    columns = {"key": keys, **attributes(vectors)}
    with path.open("w", encoding="utf-8") as file:
        for values in zip(*columns.values(), strict=True):
            print(json.dumps(dict(zip(columns, values, strict=True))), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("vectors", type=Path, help="a .npy matrix")
    parser.add_argument("keys", type=Path, help="a .json list of its keys")
    parser.add_argument("items", type=Path, help="the JSON Lines file to write")
    given = parser.parse_args()
    write_items(given.items, np.load(given.vectors), json.loads(given.keys.read_bytes()))


if __name__ == "__main__":
    main()
