"""The formats, and the flags of `cap export`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import require
from ..core.settings import Settings, setting


@dataclass(frozen=True)
class ExportFormat:
    module: str  # has `check(export)`, which refuses what it cannot write, and `write(export, folder)`
    summary: str
    precisions: tuple[str, ...] = ()  # if it has a choice; the first is the default


FORMATS = {
    "cap": ExportFormat(".folder", "works wherever a run does."),
    "onnx": ExportFormat(".onnx", "for onnxruntime, and a vlm run for transformers.js too.", ("fp32", "int8")),
    "peft": ExportFormat(".adapter", "a vlm run's adapter, for transformers."),
    "merged": ExportFormat(".merged", "a vlm run as a whole transformers model."),
    "gguf": ExportFormat(".gguf", "a vlm run for llama.cpp.", ("int8", "fp16", "fp32")),
}

_CARD = "The model card's scores"
_CODE = "Code and weights"


@dataclass(frozen=True, kw_only=True)
class ExportSettings(Settings):
    format: str = setting(
        "cap", " ".join(f"{name}: {kind.summary}" for name, kind in FORMATS.items()), choices=list(FORMATS)
    )
    with_captions: bool = setting(False, "Include training captions, for --consensus or a model that retrieves.")
    precision: str | None = setting(
        None, "Of the weights. Default: fp32 for onnx, and int8 for gguf.", choices=("fp16", "fp32", "int8")
    )

    split: str | None = setting(None, "The split to score. Default: val.", panel=_CARD)
    features: Path | None = setting(None, "The store to score on. Default: the run's own.", panel=_CARD)
    images: Path | None = setting(None, "The images' folder, if it moved.", panel=_CARD)

    decoder: Sequence[str | type] = setting((), "FILE.py:CLASS, for a run of your own decoder.", panel=_CODE)
    weights: Path | None = setting(None, "The backbone's weights, if they moved.", panel=_CODE)
    detector_weights: Path | None = setting(None, "The detector's weights, if they moved.", panel=_CODE)

    def __post_init__(self) -> None:
        super().__post_init__()
        offered = FORMATS[self.format].precisions
        remedy = f"has only {' and '.join(offered)}. Give one of those" if offered else "has no choice. Leave it out"
        require(self.precision in (None, *offered), f"--precision {self.precision}: the format {self.format} {remedy}.")
        require(self.split != "train", "--split train: a card never scores training images. Give val or test.")
        require(not self.images or self.images.exists(), f"--images {self.images}: no such folder. Check the path.")

    @property
    def weights_precision(self) -> str:
        """The one that was asked for, or the format's default."""
        return self.precision or FORMATS[self.format].precisions[0]
