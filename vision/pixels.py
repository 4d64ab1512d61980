"""Turns an opened image into upright 8-bit RGB.

Exports ship a copy of this file, so it imports only Pillow and NumPy, and runs on Python 3.10.
"""

from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from PIL import Image, ImageOps

# Named one by one, since Pillow would also hand EPS to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM")
_BIT_DEPTHS = (8, 10, 12, 14, 16)  # of cameras and scanners, which all save in 16-bit or 32-bit files
_LOW_BYTE_MODES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L"}


@cache
def readable_formats() -> list[str]:
    """What to pass to `Image.open` as `formats`. HEIF is among them if pillow-heif is installed."""
    Image.init()
    with suppress(ImportError):
        import_module("pillow_heif").register_heif_opener()
    return [name for name in _FORMATS if name in Image.OPEN]


def upright_rgb(image: Image.Image) -> Image.Image:
    """A new RGB image of the first frame, turned as its EXIF says, with anything transparent laid on white."""
    rgb = _on_white(_to_eight_bits(image))
    rgb.info = dict(image.info)
    with suppress(Exception):  # broken EXIF says nothing about the pixels
        ImageOps.exif_transpose(rgb, in_place=True)
    rgb.info = {}
    return rgb


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    if image.mode == "La":
        image = image.convert("LA")
    layer = image.convert("RGBA")
    background = Image.new("RGB", image.size, "white")
    background.paste(layer, mask=layer)
    return background


def _to_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return _from_deep_grey(image)
    tiles = getattr(image, "tile", None)
    if image.format == "PNG" and tiles and tiles[0][3] in _LOW_BYTE_MODES:
        return _from_deep_colour(image)
    return image


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Pillow itself would clip the values at 255."""
    stored = np.asarray(image)
    grey = Image.fromarray(_rescale(stored))
    transparent_value = image.info.get("transparency")
    if isinstance(transparent_value, int):
        grey.putalpha(Image.fromarray(stored != transparent_value).convert("L"))
    return grey


def _from_deep_colour(image: Any) -> Image.Image:
    """Pillow keeps the high byte of a 16-bit colour PNG. Data of fewer bits needs the low byte too."""
    image.fp.seek(0)
    low_bytes: Any = Image.open(image.fp, formats=["PNG"])
    tile = low_bytes.tile[0]
    low_bytes.tile = [tile._replace(args=_LOW_BYTE_MODES[tile.args])]
    low = np.asarray(low_bytes)[..., :3]
    high = np.asarray(image)[..., :3]
    stored = high.astype(np.uint16) * 256 + low
    if stored.max() >= 2 ** _BIT_DEPTHS[-2]:
        return image
    colour = Image.fromarray(_rescale(stored))
    if image.mode == "RGBA":
        colour.putalpha(image.getchannel("A"))
    return colour


def _rescale(stored: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
    black, white = _value_range(values, is_float=stored.dtype.kind == "f")
    span = white - black or 1
    return ((values / span - black / span) * 255).round().astype(np.uint8)


def _value_range(values: np.ndarray, *, is_float: bool) -> tuple[float, float]:
    """The values of black and white. A file's type does not say how many of its bits are in use, so the values must."""
    lowest = float(values.min())
    highest = float(values.max())
    if lowest < 0:
        return lowest, highest
    if is_float and highest < 255 / 4:  # a scale of 0 to 1, which filtering or a bright light may overshoot
        return 0, max(highest, 1)
    tops = (2**bits - 1 for bits in _BIT_DEPTHS)
    return 0, next((top for top in tops if highest <= top), highest)
