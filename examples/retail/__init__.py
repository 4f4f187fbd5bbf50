"""Recommending products on the Online Retail data. See docs/reference/performance.md."""
