"""`cap export`: a run with all that it needs, for use elsewhere."""
