"""Run shard servers behind a router, as real processes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from harness.programs import Server


class Replica:
    """This server can be killed, and comes back on the same port."""

    def __init__(self, *arguments, **options):
        self._arguments, self._options = arguments, options
        self.server = Server(*arguments, **options)
        self.address = self.server.address

    def kill(self):
        self.server.process.kill()
        self.server.process.wait()

    def start(self):
        self.server = Server(*self._arguments, listen=self.address, **self._options)


@contextmanager
def replicas(*commands, **options):
    """Start a server for each list of arguments, side by side."""
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        starting = [pool.submit(Replica, *arguments, **options) for arguments in commands]
        for started in (it.result() for it in starting if not it.exception()):
            stack.callback(started.kill)
        yield [it.result() for it in starting]


def shard_servers(path, shards, *arguments, **options):
    """`shards` has each server's shard number, so a repeated one makes replicas."""
    return replicas(*([path, "--shard", it, *arguments] for it in shards), **options)


def route(*arguments, **options):
    """A list among the arguments is a shard's replicas."""
    groups = ([it] if hasattr(it, "address") else it for it in arguments)
    words = (",".join(one.address for one in it) if isinstance(it, list) else it for it in groups)
    return Server(*words, command="route", **options)
