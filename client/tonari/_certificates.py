"""Which certificates gRPC can use. It takes the others without a word, and then never connects.

Python's `ssl` reads far more kinds than gRPC's own TLS library, so this lists what is known to
work, and anything else is refused.
"""

import warnings

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, padding
from cryptography.x509 import PublicKeyAlgorithmOID as KeyKind

_KINDS = {
    KeyKind.RSAES_PKCS1_v1_5: "RSA",
    KeyKind.RSASSA_PSS: "RSA-PSS",
    KeyKind.ED25519: "Ed25519",
    KeyKind.ED448: "Ed448",
}
_CURVES = {f"secp{bits}r1": f"P-{bits}" for bits in (224, 256, 384, 521)}
# gRPC checks more kinds of signature on a certificate than it offers to in a handshake.
_OWN_KEYS = {"RSA", "P-256", "P-384"}
_AUTHORITY_KEYS = _OWN_KEYS | {"P-224", "P-521", "Ed25519"}
_HASHES = {"sha1", "sha224", "sha256", "sha384", "sha512"}


def chain_fault(pem: bytes) -> str | None:
    """Says what gRPC cannot use in an end's own certificate, or in the authorities after it."""
    for at, certificate in enumerate(_read(pem)):
        whose = "an authority in its chain" if at else "it"
        if (kind := _key_kind(certificate)) not in (_AUTHORITY_KEYS if at else _OWN_KEYS):
            return f"{whose} has a key of the kind {kind}"
        # Nobody checks the signature that a certificate has from itself.
        if certificate.issuer != certificate.subject and (name := _bad_signature(certificate)):
            return f"{whose} is signed with {name}"
    return None


def authorities_fault(pem: bytes) -> str | None:
    """Says why gRPC can use no authority of a bundle. Odd ones beside a usable one do no harm."""
    kinds = [_key_kind(it) for it in _read(pem)]
    if kinds and _AUTHORITY_KEYS.isdisjoint(kinds):
        return f"it has a key of the kind {kinds[0]}"
    return None


def _read(pem: bytes) -> list[x509.Certificate]:
    try:
        # It warns of serial numbers that some of the public authorities have.
        with warnings.catch_warnings(action="ignore"):
            return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        # OpenSSL has read the file. This parser is stricter than that, and than gRPC's.
        return []


def _key_kind(certificate: x509.Certificate) -> str:
    algorithm = certificate.public_key_algorithm_oid
    try:
        if isinstance(key := certificate.public_key(), ec.EllipticCurvePublicKey):
            return _CURVES.get(key.curve.name, key.curve.name)
    except (UnsupportedAlgorithm, ValueError):
        pass
    return _KINDS.get(algorithm, algorithm.dotted_string)


def _bad_signature(certificate: x509.Certificate) -> str | None:
    algorithm = certificate.signature_algorithm_oid
    if algorithm == x509.SignatureAlgorithmOID.ED25519:
        return None
    try:
        digest = certificate.signature_hash_algorithm
        scheme = certificate.signature_algorithm_parameters
    except (UnsupportedAlgorithm, ValueError):
        digest = scheme = None
    if digest and digest.name in _HASHES and scheme:
        usual = padding.PSS(padding.MGF1(digest), digest.digest_size)
        if not isinstance(scheme, padding.PSS) or (scheme == usual and digest.digest_size >= 32):
            return None
        return "RSA-PSS, other than with SHA-2 and a salt as long as the hash"
    return _KINDS.get(algorithm, f"the algorithm {algorithm.dotted_string}")
