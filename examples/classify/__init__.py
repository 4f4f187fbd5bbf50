"""Classify Japanese news articles by Doc2Vec, by their mean entity vector, and by both."""
