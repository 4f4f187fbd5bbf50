"""Learns item vectors, and the recipe that serves them, from a log of events."""
