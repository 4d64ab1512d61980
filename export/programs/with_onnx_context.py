"""Prints a path, a tab and a caption for each image: python caption.py IMAGE... --context NAME=VALUE

It runs the ONNX graphs in this folder, and needs only Python 3.11 and what requirements.txt lists.
"""

import sys
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...models.context_text import as_read
from ...text.tokenizers.base import END, UNKNOWN
from ...text.tokenizers.chars import Chars
from ...text.tokenizers.subword import Subwords
from ...text.tokenizers.words import Words
from .command_line import ImageSource, caption_with_context, read_context, read_image
from .with_onnx import Captioner as ImageCaptioner

TOKENIZERS = {kind.name: kind for kind in (Words, Chars, Subwords)}


class Captioner(ImageCaptioner):
    """Load it once, then call `caption` for each image."""

    def __init__(self, folder: str | Path = Path(__file__).parent) -> None:
        super().__init__(folder)
        saved = self.settings["tokenizer"]
        self.tokenizer = TOKENIZERS[saved["tokenizer"]].from_json(saved)

    def caption(self, image: ImageSource, context: Mapping[str, object] | None = None) -> str:
        return self.write(self.features(read_image(image)) | {"context": self.encode_context(context)})

    def encode_context(self, context: Mapping[str, object] | None) -> np.ndarray:
        """[1, columns, tokens], padded with END. Unknown words are left out."""
        rows = []
        for name, value in read_context(self.settings["context"], context).items():
            tokens = self.tokenizer.encode(as_read(value))
            if set(tokens) == {UNKNOWN}:
                warnings.warn(f"The model does not know a value of {name}, and reads it as missing.", stacklevel=1)
            rows.append([token for token in tokens if token != UNKNOWN])
        width = max(2, *map(len, rows))
        return np.array([[row + [END] * (width - len(row)) for row in rows]], np.int64)


if __name__ == "__main__":
    sys.exit(caption_with_context(Captioner))
