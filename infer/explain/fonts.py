"""Finding installed fonts for whatever script a caption is in."""

from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from ...core.console import notice

_DEFAULT = "DejaVu Sans"  # comes with matplotlib


def families_for(text: str) -> list[str]:
    """Font families that, tried in order, cover as much of `text` as the installed fonts can."""
    families, missing = [], set(map(ord, "".join(text.split())))
    for font in _installed():
        if covered := missing & _characters(font.fname):
            families.append(font.name)
            missing -= covered
        if not missing:
            break
    else:
        _say_missing()
    return list(dict.fromkeys([_DEFAULT, *families]))


@cache
def _say_missing() -> None:
    notice(
        "No installed font has some of the caption's characters, so pictures show boxes for them. Install one "
        "(Noto Sans covers most scripts) and delete fontlist-*.json from matplotlib's cache folder."
    )


@cache
def _installed() -> list[font_manager.FontEntry]:
    upright = [font for font in font_manager.fontManager.ttflist if font.style == "normal"]
    # Last Resort claims every character, and draws a box for each. The cm fonts have their own encoding.
    usable = [font for font in upright if not font.name.startswith(("Last Resort", "LastResort", ".", "cm"))]
    return sorted(usable, key=lambda font: (font.name != _DEFAULT, font.weight != 400, "Sans" not in font.name))


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # removed or damaged since matplotlib listed it
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
