"""Calls, answers and errors as protobuf messages, for both ends of a connection."""
