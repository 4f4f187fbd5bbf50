"""Mutual TLS and tokens on both hops, each with an authority and tokens of its own."""

import re
from types import SimpleNamespace

import pytest

from harness.fleet import route, shard_servers
from harness.programs import refusal
from tests.faults.access import certificates
from tests.samples import clustered, names
from tonari import AuthenticationError, Client, PermissionDeniedError, Tls, UnavailableError
from tonari_builder import build
from tonari_index import Index

SHARDS_TOKEN, READ, WRITE = "shards-51c2", "read-3f9a", "write-77e0"


def demanding(files):
    return "--tls-cert", files["cert"], "--tls-key", files["key"], "--tls-client-ca", files["ca"]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    path, inner, outer = folder / "shop", *(certificates(folder, it) for it in ("in", "out"))
    build(clustered(100, 8), path, keys=names(100), shards=2)
    proving = "--ca", inner["ca"], "--cert", inner["cert"], "--cert-key", inner["key"]
    tokens = {"TONARI_TOKEN": SHARDS_TOKEN, "TONARI_READ_TOKEN": READ, "TONARI_WRITE_TOKEN": WRITE}
    own = {"TONARI_WRITE_TOKEN": SHARDS_TOKEN}
    with (
        shard_servers(path, range(2), *demanding(inner), env=own) as shards,
        route(*shards, *proving, *demanding(outer), env=tokens) as router,
    ):
        yield SimpleNamespace(**locals())


def test_a_trusted_caller_reads_and_writes(fleet):
    with Client(fleet.router.address, token=WRITE, tls=Tls(**fleet.outer)) as client:
        client.replace_set("seen", names(50))
        expected = Index.open(fleet.path).most_similar("k1", exclude=names(50))
        assert client.most_similar("k1", exclude_sets="seen") == expected
    assert not [it for it in (SHARDS_TOKEN, READ, WRITE) if it in fleet.router.log]


@pytest.mark.parametrize(
    ("token", "hop", "error"),
    [
        (None, "outer", AuthenticationError),
        (SHARDS_TOKEN, "outer", AuthenticationError),
        # Although the router's own token may write.
        (READ, "outer", PermissionDeniedError),
        (WRITE, "inner", UnavailableError),
    ],
)
def test_the_router_guards_its_own_door(fleet, token, hop, error):
    tls = Tls(**getattr(fleet, hop) | {"ca": fleet.outer["ca"]})
    with Client(fleet.router.address, token=token, tls=tls) as client, pytest.raises(error):
        client.replace_set("stranger", ["k1"])
    assert "stranger" not in Index.open(fleet.path).list_sets()


def test_a_router_with_the_wrong_token_says_whose_it_is(fleet):
    addresses = [it.address for it in fleet.shards]
    options = *fleet.proving, "--listen", "127.0.0.1:0"
    message = refusal("route", *addresses, *options, env={"TONARI_TOKEN": WRITE})
    assert (
        message == "Error: Shard 0 refused the router's token (--token-file). The token is wrong."
    )


def test_shards_refuse_a_router_without_a_certificate(fleet):
    options = "--ca", fleet.inner["ca"]
    with (
        route(*fleet.shards, *options, env={"TONARI_TOKEN": SHARDS_TOKEN}) as router,
        Client(router.address) as client,
        pytest.raises(UnavailableError),
    ):
        client.most_similar("k1")
    # A router that reaches no shard is NOT_SERVING, so only its log can say why.
    assert re.search(r"Shard 0 did not answer.*agree on TLS", router.log)
