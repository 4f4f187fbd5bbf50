"""Run shard servers behind a router, as real processes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from harness.programs import Server
from tonari.errors import SettingsError
from tonari_server.process import ports


class Replica:
    """This server can be killed, and comes back on the same port."""

    def __init__(self, *arguments, **options):
        self._arguments, self._options = arguments, options
        self.server = Server(*arguments, **options)
        self.address = self.server.address
        self._holder = ExitStack()

    def kill(self):
        self.server.process.kill()
        self.server.process.wait()
        # Otherwise the system may give the port to another test before this one is back.
        address = ports.parse(self.address.rpartition("/")[2], "--listen")
        with suppress(SettingsError):  # A worker may outlive its supervisor for a moment.
            self._holder.enter_context(ports.claimed(address, False, "--listen"))

    def start(self):
        self.server = Server(*self._arguments, listen=self.address, **self._options)

    def close(self):
        self.kill()
        self._holder.close()


@contextmanager
def replicas(*commands, **options):
    """Start a server for each list of arguments, side by side."""
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        starting = [pool.submit(Replica, *arguments, **options) for arguments in commands]
        for started in (it.result() for it in starting if not it.exception()):
            stack.callback(started.close)
        yield [it.result() for it in starting]


def shard_servers(path, shards, *arguments, **options):
    """`shards` has each server's shard number, so a repeated one makes replicas."""
    return replicas(*([path, "--shard", it, *arguments] for it in shards), **options)


def route(*arguments, **options):
    """A list among the arguments is a shard's replicas."""
    groups = ([it] if hasattr(it, "address") else it for it in arguments)
    words = (",".join(one.address for one in it) if isinstance(it, list) else it for it in groups)
    return Server(*words, command="route", **options)
