"""Every RPC's declaration. Importing any of them declares them all."""

from tonari._wire.rpcs import browsing, items, lookups, searches, servers, sets

__all__ = ["browsing", "items", "lookups", "searches", "servers", "sets"]
