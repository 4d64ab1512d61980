"""What a decoder attended to while it wrote a caption."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Explanation:
    """Each array has a row for each word, and is None where the model has no such part."""

    caption: str
    words: list[str]  # one for each decoding step
    patches: np.ndarray | None = None  # [words, cells]: a square, row-major grid over the whole image
    objects: np.ndarray | None = None  # [words, K]; what a row lacks to 1 went to the whole image
    boxes: np.ndarray | None = None  # [K, 4]: x1 y1 x2 y2 in the image's pixels
    labels: list[str] = field(default_factory=list)  # K, or none
    concepts: np.ndarray | None = None  # [words, C]; what a row lacks to 1 went to the language state
    concept_words: list[str] = field(default_factory=list)  # C
    gate: np.ndarray | None = None  # [words, channels]: HAN's context gate, from 0 (patches) to 1 (concepts)
