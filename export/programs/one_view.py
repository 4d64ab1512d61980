"""Resizing an image for a vision-language model, without transformers."""

from typing import Any

from PIL import Image


def resize(image: Image.Image, settings: dict[str, Any]) -> Image.Image:
    """The model's own two steps: to a fixed longest side, then to a square."""
    longest = settings["longest"]
    shortest = int(longest * min(image.size) / max(image.size))
    shortest = max(1, shortest + shortest % 2)
    size = (longest, shortest) if image.width >= image.height else (shortest, longest)
    method = Image.Resampling[settings["interpolation"].upper()]
    return image.resize(size, method).resize((settings["size"], settings["size"]), method)
