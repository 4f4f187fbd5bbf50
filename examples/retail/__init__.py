"""Recommending products on the Online Retail data. See docs/evaluating.md."""
