"""Tables and files of text: items for a model to embed, and queries to search for."""
