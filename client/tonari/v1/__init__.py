"""Stubs generated from proto/tonari/v1 by `make stubs`."""
