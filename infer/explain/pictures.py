"""Draws an explanation: the image and its caption, then a panel for each word."""

import io
import logging
import math
import textwrap
import warnings
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from PIL import Image

from ...core.console import printable, warn
from ...text.vocabulary import lacks_spaces
from .explanation import Explanation

PATCH_COLOUR = "#f59e0b"
CONCEPT_COLOUR = "#6d4fe0"
OBJECT_COLOURS = ("#12c9bb", "#fb7fa8")  # of the first and the second
_GATE_COLOURS = LinearSegmentedColormap.from_list("gate", [PATCH_COLOUR, "#f1eeec", CONCEPT_COLOUR])
_GLOW = np.array([255, 200, 70])

_MOST_WORDS = 300
_INCHES = 2.4  # a panel's width, which is the unit of its coordinates
_LINE = 0.1  # the height of a bar or a title

# For scripts that matplotlib's own font lacks, on Linux, macOS and Windows.
_FALLBACK_FONTS = ("Noto Sans", "Droid Sans", "WenQuanYi", "Source Han", "Lohit", "Arial Unicode", "PingFang")
_FALLBACK_FONTS += ("Hiragino", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala", "Leelawadee")

logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)  # it reports each font that lacks a weight


def draw_explanation(image: Image.Image, explanation: Explanation) -> bytes:
    """A PNG that shows, word by word, those parts of the explanation that exist."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fonts = ["DejaVu Sans", *sorted(name for name in installed if name.startswith(_FALLBACK_FONTS))]
    style: Any = {"font.family": fonts, "text.parse_math": False, "text.usetex": False}
    content = io.BytesIO()
    with rc_context(style), warnings.catch_warnings(record=True, action="always") as caught:
        _build_figure(image.convert("RGB"), explanation).savefig(
            content, format="png", dpi=100, pil_kwargs={"compress_level": 3}
        )
    if any("missing from" in str(warning.message) for warning in caught):
        warn_of_missing_font()
    return content.getvalue()


@cache  # once in a process
def warn_of_missing_font() -> None:
    warn(
        "No installed font has some of the caption's characters, so pictures show boxes for them. Install one "
        "(Noto Sans covers most scripts) and delete fontlist-*.json from matplotlib's cache folder."
    )


def _build_figure(image: Image.Image, shown: Explanation) -> Figure:
    legend = _legend(shown)
    words = shown.words[:_MOST_WORDS] if legend else []
    columns = 6 if len(words) <= 30 else 10
    rows = math.ceil(len(words) / columns)
    caption = textwrap.wrap(_plain(shown.caption), (columns - 2) * (10 if lacks_spaces([shown.caption]) else 13))

    # Heights, in panel widths.
    header = max(1.2, 1.2 * _LINE * len(caption) + 0.6)
    image_height = min(image.height / image.width, 4 / 3)
    bars = 2 * (shown.objects is not None) + 3 * (shown.concepts is not None) + 2 * (shown.gate is not None)
    panel = image_height + (bars + 0.5) * _LINE
    height = header + rows * (panel + 2 * _LINE)
    figure = Figure(figsize=(columns * _INCHES, height * _INCHES))
    top = 1 - header / height  # of the panels

    small = np.asarray(image.resize(_fitted_size(image), Image.Resampling.LANCZOS, reducing_gap=3))
    whole = figure.add_axes((0.02, top + 0.1 / height, 1.5 / columns, (header - 0.2) / height), anchor="N")
    whole.imshow(small)
    whole.set_axis_off()
    figure.text(1.75 / columns, 1 - 0.1 / height, "\n".join(caption), size=16, va="top")
    figure.legend(handles=legend, loc="lower left", bbox_to_anchor=(1.72 / columns, top), frameon=False)
    if not words:
        return figure

    margins = {"left": 0.02, "right": 0.98, "top": top - 1.5 * _LINE / height, "bottom": 0.5 * _LINE / height}
    grid = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | {"wspace": 0.08, "hspace": 0.2 / panel})
    for step, axes in enumerate(grid.flat):
        axes.set_axis_off()
        if step < len(words):
            axes.set_title(_shorten(words[step], 13), size=14, loc="left", y=1)
            _draw_attention(axes, small, image.size, image_height, shown, step)
            _draw_shares(axes, image_height + _LINE / 2, shown, step)
            axes.set(xlim=(0, 1), ylim=(panel, 0), aspect="equal", anchor="N")
    return figure


def _legend(shown: Explanation) -> list[Patch]:
    entries = [
        (shown.patches, PATCH_COLOUR, "Patches: the brighter, the more attention"),
        (shown.objects, OBJECT_COLOURS[0], "Objects: the two with the most attention"),
        (shown.concepts, CONCEPT_COLOUR, "Concepts: the three with the most attention"),
        (shown.gate, _GATE_COLOURS(0.5), "Context gate: its channels, sorted from patches (0) to concepts (1)"),
    ]
    return [Patch(color=colour, label=text) for values, colour, text in entries if values is not None]


def _draw_attention(
    axes: Axes, pixels: np.ndarray, size: tuple[int, int], height: float, shown: Explanation, step: int
) -> None:
    """The image, lit where the word looked, with its boxes. `size` is the full image's, which the boxes refer to."""
    width = height * size[0] / size[1]
    lit = pixels if shown.patches is None else _spotlight(pixels, shown.patches[step])
    axes.imshow(lit, extent=(0, width, height, 0))
    if shown.objects is None or shown.boxes is None:
        return
    weights = np.nan_to_num(shown.objects[step])
    boxes = np.nan_to_num(shown.boxes / np.tile(size, 2)).clip(0, 1) * np.tile([width, height], 2)
    for index, colour in zip(np.argsort(-weights, kind="stable"), OBJECT_COLOURS, strict=False):
        if weights[index] >= max(0.01, weights.max() / 5):  # a box with a sliver of the attention would mislead
            left, upper, right, lower = boxes[index]
            axes.add_patch(Rectangle((left, upper), right - left, lower - upper, fill=False, color=colour, lw=2))


def _draw_shares(axes: Axes, y: float, shown: Explanation, step: int) -> None:
    """From `y` down: a bar for each of the heaviest objects and concepts, then the gate."""
    bars = []
    if shown.objects is not None:
        labels = shown.labels or [f"box {number + 1}" for number in range(shown.objects.shape[1])]
        bars += zip(_heaviest(shown.objects[step], labels), OBJECT_COLOURS, strict=False)
    if shown.concepts is not None:
        bars += zip(_heaviest(shown.concepts[step], shown.concept_words), [CONCEPT_COLOUR] * 3, strict=False)
    for (name, share), colour in bars:
        axes.text(0, y + _LINE / 3, _shorten(name, 12), size=9, va="center")
        axes.add_patch(Rectangle((0.45, y), 0.38 * share, _LINE * 2 / 3, facecolor=colour))
        axes.text(1, y + _LINE / 3, f"{share:.0%}", size=9, va="center", ha="right")
        y += _LINE
    if shown.gate is not None:
        gate = np.sort(np.nan_to_num(shown.gate[step].astype(float), nan=0.5))
        axes.imshow(gate[None], cmap=_GATE_COLOURS, vmin=0, vmax=1, extent=(0, 1, y + _LINE * 2 / 3, y))
        axes.text(0.5, y + _LINE, f"mean {gate.mean():.2f}", size=9, va="top", ha="center")


def _heaviest(weights: np.ndarray, names: list[str]) -> list[tuple[str, float]]:
    shares = np.nan_to_num(weights).clip(0, 1).tolist()
    return sorted(zip(names, shares, strict=False), key=lambda pair: -pair[1])


def _spotlight(pixels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Dims the image where attention is low. The scale starts at zero, so even attention looks even."""
    side = math.isqrt(len(weights))
    grid = np.nan_to_num(weights).astype(np.float32).reshape(side, side)
    heat = np.asarray(Image.fromarray(grid).resize(pixels.shape[1::-1], Image.Resampling.BICUBIC))
    heat = (heat / max(heat.max(), 1e-12)).clip(0, 1)[..., None] ** 0.7
    dim = 0.25 * pixels.mean(axis=-1, keepdims=True) + 0.25 * pixels
    lit = 0.5 * pixels + 0.5 * _GLOW
    return (dim + heat * (lit - dim)).astype(np.uint8)


def _fitted_size(image: Image.Image) -> tuple[int, int]:
    scale = 360 / max(image.size)
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def _shorten(text: str, most: int) -> str:
    text = _plain(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def _plain(text: str) -> str:
    return " ".join(printable(text).split())
