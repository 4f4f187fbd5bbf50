"""Access through the client and the command. The fault suite covers each RPC."""

import asyncio
import json
from unittest.mock import Mock

import pytest

from harness.programs import Server, refusal, tonari
from tests.faults.access import certificates
from tests.samples import clustered, names
from tonari import (
    AsyncClient,
    AuthenticationError,
    Client,
    PermissionDeniedError,
    SettingsError,
    Tls,
)
from tonari_builder import build
from tonari_cli.options.targets import read_tokens
from tonari_server.admission.access import read_tls
from tonari_server.process import serving
from tonari_server.settings import Access, Settings


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("pems"), "ours")


@pytest.fixture(scope="module")
def guarded(pems, tmp_path_factory):
    settings = {
        "TLS_CERT": pems["cert"],
        "TLS_KEY": pems["key"],
        "TLS_CLIENT_CA": pems["ca"],
        "READ_TOKEN": "old-secret\nnew-secret\n",
        "WRITE_TOKEN": "write-secret",
        "SETS": tmp_path_factory.mktemp("sets"),
        "LOG_JSON": "1",
    }
    variables = {f"TONARI_{name}": str(value) for name, value in settings.items()}
    # Its own index, since a directory keeps to the first store that it is given.
    build(clustered(100, 8), path := tmp_path_factory.mktemp("guarded") / "shop", keys=names(100))
    with Server(path, env=variables) as server:
        yield server


def test_tokens_through_the_clients(guarded, pems):
    def client(token, kind=Client):
        return kind(guarded.address, token=token, tls=Tls(**pems))

    async def write():
        async with client("write-secret\n", AsyncClient) as writer:
            return await writer.update_set("seen", add="king")

    assert asyncio.run(write()) == 1
    for token in ("old-secret", "new-secret"):
        with client(token) as reader, pytest.raises(PermissionDeniedError):
            reader.delete_set(*reader.list_sets())
    for token, message in {None: "needs a token", "guess": "is wrong"}.items():
        with client(token) as stranger, pytest.raises(AuthenticationError, match=message):
            stranger.info()


def test_the_command_and_a_log_that_stays_json(guarded, pems):
    tls = "--ca", pems["ca"], "--cert", pems["cert"], "--cert-key", pems["key"]
    done = tonari("info", guarded.address, "--json", *tls, env={"TONARI_TOKEN": "old-secret"})
    assert json.loads(done.stdout)["count"] == 100
    assert "agree on TLS" in refusal("info", guarded.address, "--tls")
    assert all(json.loads(line)["level"] == "info" for line in guarded.log.splitlines())
    assert "secret" not in guarded.log


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1"])
def test_listening_beyond_loopback_needs_protection_or_a_flag(host, pems, monkeypatch):
    def start(**access):
        serving.serve(Settings(indexes=[], listen=f"{host}:50051", access=Access(**access)))

    # It ends where it would have claimed the port.
    monkeypatch.setattr(serving.ports, "claimed", Mock(side_effect=InterruptedError))
    monkeypatch.setattr(serving, "start_logging", Mock())
    with pytest.raises(SettingsError, match="--insecure"):
        start()
    tls = {"tls_cert": pems["cert"], "tls_key": pems["key"]}
    for access in ({"insecure": True}, {"read_tokens": ["a"]}, tls):
        with pytest.raises(InterruptedError):
            start(**access)


def test_an_empty_secret_does_not_turn_access_control_off(tmp_path, monkeypatch):
    (tmp_path / "empty").write_text("\n")
    monkeypatch.setenv("TOKENS", "")
    for file in (tmp_path / "empty", tmp_path / "missing", None):
        with pytest.raises(SettingsError, match="token"):
            read_tokens(file, "TOKENS")


def test_unusable_tls_files_are_named(pems, tmp_path):
    other = certificates(tmp_path, "other")
    cases = {
        "go together": Access(tls_cert=pems["cert"]),
        "needs --tls-cert": Access(tls_client_ca=pems["ca"]),
        "other-key.pem": Access(tls_cert=pems["cert"], tls_key=other["key"]),
        "Cannot read missing.pem": Access(tls_cert=pems["cert"], tls_key="missing.pem"),
    }
    for message, access in cases.items():
        with pytest.raises(SettingsError, match=message):
            read_tls(access)


@pytest.mark.parametrize(
    "settings",
    [
        {"token": "two secret words"},
        {"token": b"secret"},
        {"tls": "secret.pem"},
        {"tls": Tls(cert="a.pem", key="-----BEGIN PRIVATE KEY-----\nsecret")},
        {"tls": Tls(ca=b"secret")},
        {"index": 3},
        {"address": 50051},
        {"timeout": float("nan")},
    ],
)
def test_a_clients_bad_setting_is_refused_without_showing_a_secret(settings):
    with pytest.raises(SettingsError) as caught:
        Client(**settings)
    assert "secret" not in str(caught.value)
