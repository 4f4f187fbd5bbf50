"""Run real `tonari` processes."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TONARI = [sys.executable, "-m", "tonari_cli"]
HTTP = ("--http", "127.0.0.1:0")
TRANSPORTS = {"grpcio": (), "native": ("--grpc-stack", "native"), "http": HTTP}


def tonari(*arguments, env=None, **options):
    command = [*TONARI, *map(str, arguments)]
    variables = os.environ | (env or {})
    return subprocess.run(command, capture_output=True, text=True, env=variables, **options)


def refusal(*arguments, **options):
    """Return the one message with which the command fails."""
    done = tonari(*arguments, timeout=120, **options)
    errors = [line for line in done.stderr.splitlines() if not line.endswith("...")]
    assert done.returncode == 1, done
    assert not done.stdout
    assert len(errors) == 1, errors
    assert errors[0].startswith("Error: ")
    return errors[0]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


class Server:
    """This runs `tonari serve` on a free loopback port, and is ready once it is made.

    `address` is that of the `transport` asked for. `listen` may be such an address.
    """

    def __init__(
        self, *arguments, listen="127.0.0.1:0", command="serve", env=None, transport="grpcio"
    ):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        ports = ["--listen", listen, *TRANSPORTS[transport]]
        if "://" in listen:
            ports = ["--listen", "127.0.0.1:0", "--http", listen.partition("://")[2]]
        self.process = subprocess.Popen(
            [*TONARI, command, *map(str, arguments), *ports],
            stderr=self._log,
            env=os.environ | (env or {}),
        )
        try:
            self.grpc = wait_for(self._address)
        except BaseException:
            self.stop()
            raise
        self.url = next(iter(re.findall(r"HTTP at (https?://\S+:\d+)", self.log)), None)
        self.address = self.url if transport == "http" else self.grpc

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def _address(self):
        found = re.search(r"Serving .* on (\S+:\d+)", self.log)
        assert found or self.process.poll() is None, self.log
        return found and found[1]

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
