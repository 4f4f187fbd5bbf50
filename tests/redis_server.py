"""A real redis-server on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile

import pytest
import redis

from harness.programs import wait_for

# A live index needs the append-only file. A killed process loses none of it, even unsynced.
DEFAULTS = "--save", "", "--appendonly", "yes", "--appendfsync", "no"
FORGETFUL = "--appendonly", "no"


class RedisServer:
    def __init__(self, *settings, password=None):
        if not shutil.which("redis-server"):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs redis-server")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._folder = tempfile.TemporaryDirectory()
        self._settings = [*settings, *(["--requirepass", password] if password else [])]
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, decode_responses=True)
        self.start()

    def start(self):
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self._folder.name]
        self.process = subprocess.Popen(
            ["redis-server", *place, *DEFAULTS, *self._settings], stdout=subprocess.DEVNULL
        )
        wait_for(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()
