"""Every RPC of the wire contract, called with each kind of missing or wrong credential."""

import ssl

import grpc
import trustme

from harness import probes
from harness.http_probes import HttpChannel
from harness.programs import Server
from tests.samples import clustered, names
from tonari.v1 import search_pb2 as pb
from tonari_builder import build

READ, WRITE = "read-3f9a1c", "write-77e0b2"
REFLECTION = "/grpc.reflection.{}.ServerReflection/ServerReflectionInfo"
WRONG_HEADERS = [None, "", "Bearer", "Bearer wrong", f"Bearer {READ[:-1]}", f"Basic {READ}", READ]


def certificates(folder, name):
    """An authority, and a certificate from it for loopback, as the arguments of `Tls`."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    pems = {
        "ca": authority.cert_pem,
        "cert": issued.cert_chain_pems[0],
        "key": issued.private_key_pem,
    }
    for kind, pem in pems.items():
        pem.write_to_path(folder / f"{name}-{kind}.pem")
    return {kind: folder / f"{name}-{kind}.pem" for kind in pems}


def _connect(address, ca, key=None, cert=None):
    if "://" in address:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key)
        return HttpChannel(address, context)
    pems = (file and file.read_bytes() for file in (ca, key, cert))
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems))


def _statuses(connection, header):
    metadata = [] if header is None else [("authorization", header)]
    statuses = {
        rpc.name: probes.status(probes.method(connection, rpc.name), b"", metadata=metadata)
        for rpc in probes.SERVICE.methods
    }

    def list_services(version, timeout):
        reflect = connection.stream_stream(REFLECTION.format(version))
        return list(reflect(iter([b"\x3a\x00"]), timeout=timeout, metadata=metadata))

    for version in () if isinstance(connection, HttpChannel) else ("v1", "v1alpha"):
        statuses[f"reflection {version}"] = probes.status(list_services, version)
    return statuses


def run(folder, rng, full, transport):
    build(clustered(100, 8), folder / "index", keys=names(100))
    ours, theirs = certificates(folder, "ours"), certificates(folder, "theirs")
    (folder / "tokens").write_text(f"{READ}\n")
    options = [
        *("--tls-cert", ours["cert"], "--tls-key", ours["key"], "--tls-client-ca", ours["ca"]),
        *("--read-token-file", folder / "tokens", "--workers", 2 if full else 1),
    ]
    with Server(
        folder / "index", *options, env={"TONARI_WRITE_TOKEN": WRITE}, transport=transport
    ) as server:
        address = server.address
        with _connect(address, **ours) as trusted:
            for header in WRONG_HEADERS:
                statuses = _statuses(trusted, header)
                assert set(statuses.values()) == {"UNAUTHENTICATED"}, (header, statuses)
            # An empty request is a mistake for some RPCs, but one that is found past the door.
            writer = _statuses(trusted, f"Bearer {WRITE}")
            assert set(writer.values()) == {"OK", "INVALID_ARGUMENT"}, writer
            reader = _statuses(trusted, f"bearer {READ}")
            writes = "UpdateSet", "UpsertItems", "UpdateAttributes", "DeleteItems", "DeleteMatching"
            writes += "RecordEvents", "ForgetUser"
            assert reader == writer | dict.fromkeys(writes, "PERMISSION_DENIED"), reader
            assert probes.health(trusted) == "SERVING"
            sets = probes.method(trusted, "ListSets")(
                b"", metadata=[("authorization", f"Bearer {READ}")]
            )
            assert not pb.ListSetsResponse.FromString(sets).sizes
        strangers = {
            "plaintext": probes.channel(address),
            "no certificate": _connect(address, ours["ca"]),
            "an untrusted certificate": _connect(address, **theirs | {"ca": ours["ca"]}),
            "a server that the client distrusts": _connect(address, **ours | {"ca": theirs["ca"]}),
        }
        for name, connection in strangers.items():
            with connection:
                statuses = _statuses(connection, f"Bearer {WRITE}")
            assert set(statuses.values()) == {"UNAVAILABLE"}, (name, statuses)
        assert READ[:-1] not in server.log, server.log
        assert WRITE not in server.log, server.log
    yield f"{len(statuses)} methods each refused {len(WRONG_HEADERS)} bad tokens"
    yield f"and each refused {', '.join(strangers)}"
