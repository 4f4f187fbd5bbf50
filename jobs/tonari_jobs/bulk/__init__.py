"""Recommendations for every key, or for every user's history, written to a file."""
