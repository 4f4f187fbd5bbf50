"""The gRPC service. It is run by `tonari serve`, and has no public Python names."""
