"""What answers an admitted call: the indexes of this process, or shard servers."""
