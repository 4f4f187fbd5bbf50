"""Readers of CSV, Parquet and JSON Lines tables: of vectors, items or aliases."""
