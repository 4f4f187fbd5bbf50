"""gRPC, on grpcio or on the native stack, with the standard health and reflection services."""
