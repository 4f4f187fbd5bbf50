"""Every RPC's declaration. Importing any of them declares them all."""

from tonari._wire.rpcs import items, lookups, searches, sets

__all__ = ["items", "lookups", "searches", "sets"]
