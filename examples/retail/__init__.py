"""Recommending products on the Online Retail data. See docs/recommending.md."""
