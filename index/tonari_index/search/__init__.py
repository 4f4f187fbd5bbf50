"""Answering calls from one segment: eligible rows, the planner, the engines and ranking."""
