"""Reads captions and splits from every annotation format, told apart by content."""

from .entries import Annotations, Columns, Entry, Skipped
from .reading import read_annotations

__all__ = ["Annotations", "Columns", "Entry", "Skipped", "read_annotations"]
