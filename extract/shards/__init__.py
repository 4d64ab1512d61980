"""Planning and writing a store's shards and index."""
