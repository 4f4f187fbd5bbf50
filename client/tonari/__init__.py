"""The N most similar items, but never these: clients for a Tonari server.

The names below and the generated `tonari.v1` are public. The other modules may change.
"""

from tonari.client import AsyncClient, Client
from tonari.errors import (
    AuthenticationError,
    DamagedIndexError,
    DeadlineExceededError,
    InvalidQueryError,
    LimitError,
    NewerFormatError,
    OverloadedError,
    PermissionDeniedError,
    SetStoreError,
    SettingsError,
    TonariError,
    UnavailableError,
    UnknownIndexError,
    UnknownKeyError,
    UnknownSetError,
    UnknownVersionError,
)
from tonari.query import Query
from tonari.result import IndexInfo, ItemPage, MeanVectors, Result
from tonari.tls import Tls

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "DamagedIndexError",
    "DeadlineExceededError",
    "IndexInfo",
    "InvalidQueryError",
    "ItemPage",
    "LimitError",
    "MeanVectors",
    "NewerFormatError",
    "OverloadedError",
    "PermissionDeniedError",
    "Query",
    "Result",
    "SetStoreError",
    "SettingsError",
    "Tls",
    "TonariError",
    "UnavailableError",
    "UnknownIndexError",
    "UnknownKeyError",
    "UnknownSetError",
    "UnknownVersionError",
]
