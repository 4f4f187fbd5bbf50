"""The protocols that calls arrive by: bytes in, bytes out."""
