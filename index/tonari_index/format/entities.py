"""The one normaliser of keys, and the only module that knows what `ENTITY/` means.

That is Wikipedia2Vec's mark for the key of an article, as against a word.
"""

from collections.abc import Sequence

_PREFIX = "ENTITY/"


def is_entity(key: str) -> bool:
    return key.startswith(_PREFIX)


def stored_spelling(key: str) -> str:
    """Wikipedia2Vec writes an entity's title with spaces, and an index with underscores."""
    return key.replace(" ", "_") if key.startswith(_PREFIX) else key


def stored_spellings(keys: Sequence[str]) -> Sequence[str]:
    """Normalises many keys. Where none is an entity's, it returns `keys` itself."""
    # Searching them all at once is far quicker than asking of each.
    return list(map(stored_spelling, keys)) if _PREFIX in "".join(keys) else keys


def entity_key(title: str) -> str:
    return stored_spelling(_PREFIX + title)
