"""Changing which store an index uses, and going on after that store has lost something."""

from tonari_builder.stores.moving import fork, move
from tonari_builder.stores.recovering import adopt, recover

__all__ = ["adopt", "fork", "move", "recover"]
