"""The only code that knows a run's files: writing them, checkpoints, migration, loading and decoding."""
