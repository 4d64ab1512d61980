"""Finding installed fonts for whatever script a caption is in."""

from collections.abc import Iterator
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from ...core.console import notice

_DEFAULT = "DejaVu Sans"  # comes with matplotlib


def families_for(text: str) -> list[str]:
    """Font families that, tried in order, cover as much of `text` as the installed fonts can."""
    families = [_DEFAULT]
    for character in sorted(set(text)):
        if not character.isspace():
            family = _family_with(character)
            if family is None:
                _say_missing()
            elif family not in families:
                families.append(family)
    return families


@cache
def _say_missing() -> None:
    notice(
        "No installed font has some of the caption's characters, so pictures show boxes for them. Install one "
        "(Noto Sans covers most scripts) and delete fontlist-*.json from matplotlib's cache folder."
    )


@cache
def _family_with(character: str) -> str | None:
    for family, path in _candidates():
        if ord(character) in _characters(path):
            return family
    return None


def _candidates() -> Iterator[tuple[str, str]]:
    upright = [font for font in font_manager.fontManager.ttflist if font.style == "normal"]
    # Last Resort claims every character, and draws a box for each. The cm fonts have their own encoding.
    usable = [font for font in upright if not font.name.startswith(("Last Resort", "LastResort", ".", "cm"))]
    for font in sorted(usable, key=lambda font: (font.name != _DEFAULT, font.weight != 400, "Sans" not in font.name)):
        yield font.name, font.fname


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # removed or damaged since matplotlib listed it
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
