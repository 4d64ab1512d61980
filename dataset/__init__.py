"""Reads captions and splits from every annotation format, told apart by content."""

from .entries import Annotations, Entry, Skipped
from .names import match_names
from .reading import Reader, read_annotations
from .settings import DatasetSettings, ReadSettings

__all__ = [
    "Annotations",
    "DatasetSettings",
    "Entry",
    "ReadSettings",
    "Reader",
    "Skipped",
    "match_names",
    "read_annotations",
]
