"""A certificate is refused just when gRPC itself cannot shake hands with it."""

import functools
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import probes
from harness.programs import refusal
from tonari import AsyncClient, Client, SettingsError, Tls

CURVES = ["P-224", "P-256", "P-384", "P-521", "secp256k1"]
KEYS = {it: f"ec -pkeyopt ec_paramgen_curve:{it}" for it in CURVES}
KEYS |= {"RSA": "rsa:2048", "RSA-PSS": "rsa-pss", "Ed25519": "ed25519", "Ed448": "ed448"}
PSS = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:"
SIGNATURES = [f"{PSS}max", f"{PSS}digest", f"{PSS}digest -sha384", "-sha512", "-sha3-256"]
KINDS = [(it, "P-256", "") for it in KEYS] + [("P-384", it, "") for it in KEYS]
KINDS += [("P-256", "RSA", it) for it in SIGNATURES]


@pytest.fixture(scope="module")
def issue(tmp_path_factory):
    """trustme makes only the usual kinds."""
    if not shutil.which("openssl") and os.environ.get("CI") != "true":
        pytest.skip("needs openssl")

    def make(key, options):
        folder = tmp_path_factory.mktemp("pems")
        command = f"openssl req -x509 -nodes -keyout key -out cert -newkey {KEYS[key]}".split()
        subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)
        return folder / "cert", folder / "key"

    authority = functools.cache(lambda key: make(key, ["-subj", "/CN=authority"]))

    @functools.cache
    def issue(key, authority_key="P-256", signature=""):
        ca, ca_key = authority(authority_key)
        options = f"-subj /CN=end -addext subjectAltName=IP:127.0.0.1 {signature}".split()
        return Tls(ca, *make(key, [*options, "-CA", ca, "-CAkey", ca_key]))

    return issue


def shakes_hands(tls):
    ca, key, cert = (it.read_bytes() for it in (tls.ca, tls.key, tls.cert))
    server = grpc.server(ThreadPoolExecutor(1))
    try:
        port = server.add_secure_port(
            "127.0.0.1:0", grpc.ssl_server_credentials([(key, cert)], ca, True)
        )
    except RuntimeError:
        return False
    server.start()
    credentials = grpc.ssl_channel_credentials(ca, key, cert)
    with grpc.secure_channel(f"127.0.0.1:{port}", credentials) as connection:
        status = probes.status(probes.health, connection)
    server.stop(0).wait()
    return status == "UNIMPLEMENTED"


@pytest.mark.parametrize("kind", KINDS, ids=" ".join)
def test_a_certificate_works_or_is_refused(issue, kind):
    tls = issue(*kind)
    if shakes_hands(tls):
        Client(tls=tls).close()
        return
    for client in (Client, AsyncClient):
        with pytest.raises(SettingsError, match="gRPC does not support"):
            client(tls=tls)


def test_an_authority_in_the_chain_counts_and_a_spare_one_in_a_bundle_does_not(issue, tmp_path):
    good, odd = issue("P-256"), issue("P-384", "Ed448")
    (bundle := tmp_path / "bundle").write_bytes(odd.ca.read_bytes() + good.ca.read_bytes())
    tls = Tls(bundle, good.cert, good.key)
    assert shakes_hands(tls)
    Client(tls=tls).close()
    (chain := tmp_path / "chain").write_bytes(good.cert.read_bytes() + odd.ca.read_bytes())
    with pytest.raises(SettingsError, match=r"an authority in its chain has a key .* Ed448"):
        Client(tls=Tls(cert=chain, key=good.key))


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("RSA-PSS", "serve {index} --tls-cert {tls.cert} --tls-key {tls.key}"),
        ("Ed25519", "route {server} --cert {tls.cert} --cert-key {tls.key} --workers 2"),
    ],
)
def test_a_server_and_a_router_say_why_at_the_start(issue, indexes, server, kind, command):
    tls = issue(kind)
    words = command.format(index=indexes / "shop", server=server.address, tls=tls).split()
    message = refusal(*words, "--listen", 0)
    assert f"{tls.cert} for TLS: it has a key of the kind {kind}," in message
