"""Two indexes, and a certificate for loopback."""

import trustme

from tests.samples import clustered, names
from tonari_builder import build


def prepare(_stack):
    build(clustered(300, 16), "indexes/shop", keys=names(300))
    build(clustered(300, 16), "indexes/words", keys=["king", "kings", *names(298)])
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    server = authority.issue_cert("127.0.0.1")
    server.cert_chain_pems[0].write_to_path("server.pem")
    server.private_key_pem.write_to_path("server.key")
