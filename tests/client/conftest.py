"""The client is tested against the servers that the server's own tests start."""

from tests.server.conftest import client, collect_ignore_glob, indexes, server

__all__ = ["client", "collect_ignore_glob", "indexes", "server"]
