"""Images to captions with a finished run; attention pictures."""

from .captioner import Captioner

__all__ = ["Captioner"]
