"""The client is tested against the servers that the server's own tests start."""

import asyncio
from contextlib import ExitStack

import pytest

from tests.server.conftest import client, collect_ignore_glob, indexes, server
from tonari import AsyncClient, Client

__all__ = ["client", "collect_ignore_glob", "indexes", "server"]


@pytest.fixture(params=[Client, AsyncClient])
def describer(request):
    """Opens each kind of client, and gives a function that asks it for the index's description."""

    def open_client(address, **options):
        opened = request.param(address, **options)
        finish = runner.run if request.param is AsyncClient else lambda value: value
        stack.callback(lambda: finish(opened.close()))
        return lambda: finish(opened.info())

    with asyncio.Runner() as runner, ExitStack() as stack:
        yield open_client
