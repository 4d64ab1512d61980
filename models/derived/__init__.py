"""Inputs that follow from an image's global feature. Each is one file and one line in `DERIVED`."""

from .base import DerivedInput
from .concepts import Concepts
from .retrieved import Retrieved

__all__ = ["DERIVED", "DerivedInput"]

# By the field of `Features` that each fills.
DERIVED: dict[str, type[DerivedInput]] = {"concepts": Concepts, "retrieved": Retrieved}
