"""A finished run: its configuration and log, loading it, and decoding with it."""
