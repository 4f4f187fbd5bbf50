"""Checked requests, and the steps that let one body serve blocking and awaiting callers."""
