"""Readers of models and of files that hold only keys and vectors."""
