"""Each kind of input, as a schema and a list of partitions that any worker can read."""
