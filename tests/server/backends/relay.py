"""Stands between a router and a shard server, and keeps what passes."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import grpc

from tonari._wire.rpc import RPCS, SERVICE


class Call(NamedTuple):
    message: Any
    seconds_left: float


class Relay(ExitStack):
    def __init__(self, target):
        super().__init__()
        self.calls = []
        self.point_at(target)
        methods = {
            rpc.name: grpc.unary_unary_rpc_method_handler(partial(self._pass_on, rpc))
            for rpc in RPCS.values()
        }
        handlers = [grpc.method_handlers_generic_handler(SERVICE, methods)]
        server = grpc.server(ThreadPoolExecutor(4), handlers)
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        self.callback(lambda: server.stop(0).wait())

    def point_at(self, *targets):
        """Several take turns, as the servers behind one name do."""
        channels = [self.enter_context(grpc.insecure_channel(it)) for it in targets]
        self._channels = itertools.cycle(channels)

    def _pass_on(self, rpc, data, context):
        if rpc.name != "GetInfo":
            self.calls.append(Call(rpc.request.FromString(data), context.time_remaining()))
        token = [it for it in context.invocation_metadata() if it[0] == "authorization"]
        try:
            return next(self._channels).unary_unary(rpc.path)(data, timeout=60, metadata=token)
        except grpc.RpcError as error:
            context.set_trailing_metadata(error.trailing_metadata())
            context.abort(error.code(), error.details())
