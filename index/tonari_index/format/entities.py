"""What `ENTITY/` means: Wikipedia2Vec's mark for the key of an article, as against a word."""

from collections.abc import Sequence

_PREFIX = "ENTITY/"


def is_entity(key: str) -> bool:
    return key.startswith(_PREFIX)


def may_hold_entity(keys: Sequence[str]) -> bool:
    """Far quicker than asking of each key."""
    return _PREFIX in "".join(keys)


def stored_spelling(key: str) -> str:
    """Wikipedia2Vec writes an entity's title with spaces, and an index with underscores."""
    return key.replace(" ", "_") if key.startswith(_PREFIX) else key


def entity_key(title: str) -> str:
    return stored_spelling(_PREFIX + title)
