"""Every RPC's declaration. Importing any of them declares them all."""

from tonari._wire.rpcs import (
    browsing,
    filters,
    items,
    lookups,
    searches,
    servers,
    sets,
    texts,
    users,
    words,
)

__all__ = [
    "browsing",
    "filters",
    "items",
    "lookups",
    "searches",
    "servers",
    "sets",
    "texts",
    "users",
    "words",
]
