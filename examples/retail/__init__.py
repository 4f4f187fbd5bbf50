"""Recommending products on the Online Retail data. See docs/guides/evaluating.md."""
