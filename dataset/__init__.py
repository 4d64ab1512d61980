"""Reads captions and splits from every annotation format, told apart by content."""

from .entries import Annotations, Entry, Skipped
from .names import match_names
from .reading import read_annotations
from .settings import ReadSettings

__all__ = ["Annotations", "Entry", "ReadSettings", "Skipped", "match_names", "read_annotations"]
