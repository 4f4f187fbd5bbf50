"""Measure search by words: its speed beside tantivy and bm25s, its recall and its pages."""
