"""Recorded events and forgotten users, in each kind of store."""
