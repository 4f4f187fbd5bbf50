"""Which certificates gRPC can use. It takes the others without a word, and then never connects.

Python's `ssl` reads far more kinds than gRPC's own TLS library, so this lists what is known to
work, and anything else is refused.
"""

import base64
import re
from typing import NamedTuple

_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----(.+?)-----END CERTIFICATE-----", re.DOTALL)

_EC, _PSS, _ED25519 = "1.2.840.10045.2.1", "1.2.840.113549.1.1.10", "1.3.101.112"
_NAMES = {
    "1.2.840.113549.1.1.1": "RSA",
    _PSS: "RSA-PSS",
    "1.3.132.0.33": "P-224",
    "1.2.840.10045.3.1.7": "P-256",
    "1.3.132.0.34": "P-384",
    "1.3.132.0.35": "P-521",
    "1.3.132.0.10": "secp256k1",
    _ED25519: "Ed25519",
    "1.3.101.113": "Ed448",
}
# gRPC checks more kinds of signature on a certificate than it offers to in a handshake.
_OWN_KEYS = {"RSA", "P-256", "P-384"}
_AUTHORITY_KEYS = _OWN_KEYS | {"P-224", "P-521", "Ed25519"}
# RSA and ECDSA, each with SHA-1 or SHA-2.
_SIGNATURES = {f"1.2.840.113549.1.1.{it}" for it in (5, 11, 12, 13, 14)} | {_ED25519}
_SIGNATURES |= {f"1.2.840.10045.4.{it}" for it in ("1", "3.1", "3.2", "3.3", "3.4")}
_HASH_BYTES = {f"2.16.840.1.101.3.4.2.{n}": size for n, size in ((1, 32), (2, 48), (3, 64))}


class _Certificate(NamedTuple):
    """The algorithms of one certificate."""

    key: str
    bad_signature: str | None


def fault_of_own(pem: bytes) -> str | None:
    """Of an end's own certificate, and the authorities that follow it in the file."""
    for at, certificate in enumerate(_read(pem)):
        whose = "an authority in its chain" if at else "it"
        if certificate.key not in (_AUTHORITY_KEYS if at else _OWN_KEYS):
            return f"{whose} has a key of the kind {certificate.key}"
        if certificate.bad_signature:
            return f"{whose} is signed with {certificate.bad_signature}"
    return None


def fault_of_authorities(pem: bytes) -> str | None:
    """A bundle may hold odd ones that are never needed, so one usable key is enough."""
    keys = [it.key for it in _read(pem)]
    if keys and _AUTHORITY_KEYS.isdisjoint(keys):
        return f"it has a key of the kind {keys[0]}"
    return None


def _read(pem: bytes) -> list[_Certificate]:
    found = []
    for text in _PEM.findall(pem):
        signed, signature, _ = _fields(_fields(base64.b64decode(text))[0])
        # The first field, the version, is absent from the oldest certificates.
        _, _, issuer, _, subject, key, *_ = _fields(signed)[signed[0] == 0xA0 :]
        kind, *curve = _fields(_fields(key)[0])
        name = _dotted(curve[0] if _dotted(kind) == _EC else kind)
        # Nobody checks the signature that a certificate has from itself.
        bad = None if issuer == subject else _bad_signature(signature)
        found.append(_Certificate(_NAMES.get(name, name[:40]), bad))
    return found


def _bad_signature(algorithm: bytes) -> str | None:
    kind, *settings = _fields(algorithm)
    if (name := _dotted(kind)) != _PSS:
        return None if name in _SIGNATURES else _NAMES.get(name, f"the algorithm {name}")
    # A field that has its default, which is SHA-1's, is left out.
    if len(stated := [_fields(it)[0] for it in _fields(settings[0])]) == 3:
        digest, mask_digest = _fields(stated[0])[0], _fields(_fields(stated[1])[1])[0]
        if digest == mask_digest and _HASH_BYTES.get(_dotted(digest)) == int.from_bytes(stated[2]):
            return None
    return "RSA-PSS, other than with SHA-2 and a salt as long as the hash"


def _fields(der: bytes) -> list[bytes]:
    """The contents of each value in a row of them. OpenSSL has already found it well formed."""
    fields, at = [], 0
    while at < len(der):
        size, at = der[at + 1], at + 2
        if size > 127:
            size, at = int.from_bytes(der[at : at + size - 128]), at + size - 128
        fields.append(der[at : at + size])
        at += size
    return fields


def _dotted(identifier: bytes) -> str:
    numbers = [0]
    for byte in identifier:
        numbers[-1] = numbers[-1] << 7 | byte & 127
        if byte < 128:
            numbers.append(0)
    return ".".join(map(str, [*divmod(numbers[0], 40), *numbers[1:-1]]))
