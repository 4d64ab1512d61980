"""Text: reading files, tokenizing, vocabularies and n-gram scores."""
