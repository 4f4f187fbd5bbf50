"""Measuring recall: the kinds of query, and `tonari validate`."""
