"""Answering calls from one snapshot, by the kernel."""
