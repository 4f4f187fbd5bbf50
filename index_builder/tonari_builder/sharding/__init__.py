"""Builds in shards: split the rows by key, then build each shard by itself."""
