"""Every RPC's declaration. Importing any of them declares them all."""

from tonari._wire.rpcs import lookups, searches, sets

__all__ = ["lookups", "searches", "sets"]
