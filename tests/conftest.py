import os
import socket

import pytest
from hypothesis import HealthCheck, settings

from harness.s3_server import CLOUD_PREFIXES, HOST, S3Server, cloud_environment

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The developer's own settings must not reach the servers and commands under test.
for name in [name for name in os.environ if name.startswith(("TONARI_", *CLOUD_PREFIXES))]:
    del os.environ[name]

# Until a test asks for the S3 server, every bucket is at a port of ours that refuses connections.
NOWHERE = socket.socket()
NOWHERE.bind((HOST, 0))
os.environ.update(cloud_environment(f"http://{HOST}:{NOWHERE.getsockname()[1]}"))


@pytest.fixture(scope="session")
def s3():
    """Start SeaweedFS, and point this process and its children at it."""
    if not S3Server.is_installed():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs SeaweedFS's weed")
    with S3Server() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def bucket(s3):
    """Give an address with nothing under it, with the proxy's counts at zero."""
    s3.proxy.reset()
    yield s3.new_address()
    s3.proxy.before = None
    s3.proxy.come_back()
