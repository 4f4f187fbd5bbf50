"""Measure `tonari train` beside EASE and ALS: its pages, its time and its memory."""
