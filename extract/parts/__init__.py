"""Sharing one extraction between processes and machines."""
