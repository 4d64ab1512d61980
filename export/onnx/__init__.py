"""The format `onnx`: graphs, and a program that captions with onnxruntime and without PyTorch."""

from pathlib import Path

from ..source import Export
from . import light, vlm


def check(export: Export) -> None:
    (vlm if export.decoder_class.pretrained else light).check(export)


def write(export: Export, folder: Path) -> None:
    (vlm if export.decoder_class.pretrained else light).write(export, folder)
