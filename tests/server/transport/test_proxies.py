"""A server behind a real nginx, set up as the guide says."""

import grp
import json
import os
import pwd
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
import trustme

from harness import http_probes, replay
from harness.programs import HTTP, Server, wait_for
from tests.docs.pages import ROOT, blocks
from tonari import Client, LimitError, Tls, UnknownKeyError
from tonari_index import Index

NAME = "search.example.com"
TWO_MEGABYTES = ["kings", *(f"{it:0200}" for it in range(10_000))]
# Nothing is written outside its folder, and it stays one process, which the test can end.
MAIN = """
user %s %s; daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    %s
}
"""


def guide():
    (block,) = (it for it in blocks(ROOT / "docs/guides/serving.md") if it.language == "nginx")
    return block.code


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder, server, configuration):
    """Changes only the addresses. Gives the proxy's, for HTTP and for gRPC."""
    if not shutil.which("nginx"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs nginx")
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        http, grpc = (it.getsockname()[1] for it in free)
    for theirs, ours in {
        "server 127.0.0.1:8080;": f"server {server.url.removeprefix('http://')};",
        "server 127.0.0.1:50051;": f"server {server.grpc};",
        "listen 443 ": f"listen 127.0.0.1:{http} ",
        "listen 8443 ": f"listen 127.0.0.1:{grpc} ",
    }.items():
        assert theirs in configuration
        configuration = configuration.replace(theirs, ours)
    user, group = pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name
    (folder / "nginx.conf").write_text(MAIN % (user, group, configuration))
    command = ["nginx", "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as process:
        try:
            wait_for(lambda: process.poll() is not None or listens(grpc))
            assert process.poll() is None
            yield f"https://127.0.0.1:{http}", f"127.0.0.1:{grpc}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("nginx"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    own = authority.issue_cert("127.0.0.1")
    own.cert_chain_pems[0].write_to_path(folder / "server.pem")
    own.private_key_pem.write_to_path(folder / "server.key")
    return folder


@pytest.fixture(scope="module", params=["grpcio", "native"])
def server(indexes, request):
    options = {"transport": request.param, "env": {"TONARI_READ_TOKEN": "r"}}
    with Server(indexes / "shop", *HTTP, "--allow-host", NAME, **options) as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture
def connect(folder):
    return partial(Client, token="r", tls=Tls(ca=folder / "ca.pem"))


def test_the_guides_configuration_carries_large_calls_and_long_errors(
    folder, server, connect, indexes
):
    expected = Index.open(indexes / "shop").most_similar("king", exclude="kings")
    with nginx(folder, server, guide()) as addresses:
        for address in addresses:
            with connect(address) as client:
                assert client.most_similar("king", exclude=TWO_MEGABYTES) == expected
                with pytest.raises(UnknownKeyError, match="🫖"):
                    client.most_similar([f"{it}" + "🫖" * 60 for it in range(5)])
        # As the console calls.
        headers = {"host": NAME, "origin": f"https://{NAME}", "authorization": "Bearer r"}
        headers["content-type"] = "application/json"
        path = "/tonari.v1.SearchService/ListIndexes"
        tls = ssl.create_default_context(cafile=folder / "ca.pem")
        reply = http_probes.request(addresses[0], "POST", path, "{}", headers, tls=tls)
        assert json.loads(reply.data)["names"] == ["shop"]


def test_a_request_that_the_proxy_refuses_is_blamed_on_the_proxy(folder, server, connect):
    lines = (it for it in guide().splitlines() if "client_max_body_size" not in it)
    with nginx(folder, server, "\n".join(lines)) as addresses:
        for address in addresses:
            with connect(address) as client:
                with pytest.raises(LimitError, match=r"A proxy .* client_max_body_size") as caught:
                    client.most_similar("king", exclude=TWO_MEGABYTES)
                assert "--max-message-mb" not in str(caught.value)
                assert len(client.most_similar("king")) == 10


def test_a_server_and_a_router_close_an_idle_connection_when_told(indexes):
    with socket.socket() as absent_shard, ExitStack() as stack:
        absent_shard.bind(("127.0.0.1", 0))
        shard = f"127.0.0.1:{absent_shard.getsockname()[1]}"
        streams = []
        for command, target in ("serve", indexes / "shop"), ("route", shard):
            server = Server(target, "--idle-timeout", 1, command=command, transport="http")
            connected = stack.enter_context(replay.dial(stack.enter_context(server).url))
            # By default it would stay open for longer than this.
            connected.settimeout(60)
            connected.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            streams.append(stack.enter_context(connected.makefile("rb")))
        for stream in streams:
            assert stream.read().endswith(b'SERVING"}')
