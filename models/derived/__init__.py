"""Inputs that are derived from an image's features by something fitted on the training split."""
