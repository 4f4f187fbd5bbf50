"""The `tonari` command: arguments and printing only."""

import os

# gRPC's own lines, such as one for each failed handshake, repeat our errors and break a JSON log.
# Some versions read this as they are imported, so it comes first. A server's workers inherit it.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
