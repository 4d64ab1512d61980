"""A published vision-language model's files. A family is one file and one line in `FAMILIES`."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from ....core.errors import require, short_list
from ....core.files import writing
from ...weights import WeightsSource, hub_file, load_transformer, read_json
from .smolvlm import SMOLVLM

FAMILIES = [SMOLVLM]
PREFIX = "vlm:"

_FILES = ["*.json", "*.txt", "*.jinja", "*.safetensors"]
_NEEDED = ["model.safetensors", "tokenizer.json", "tokenizer_config.json", "preprocessor_config.json"]


class VlmCheckpoint:
    def __init__(self, source: WeightsSource) -> None:
        self.source, self.repository = source, source.model.removeprefix(PREFIX)
        kind = read_json(source, self.repository, "config.json").get("model_type")
        families = {name: family for family in FAMILIES for name in family.model_types}
        require(kind in families, f"{source.model}: a model of type {kind}, but {PREFIX} takes {short_list(families)}.")
        self.model_type = str(kind)
        self.family = families[self.model_type]

    @cached_property
    def folder(self) -> Path:
        """The user's, or the one in the hub's cache. A cached revision is kept."""
        from huggingface_hub import snapshot_download

        if self.source.path:
            return self.source.path
        with self.source.reading(f"https://huggingface.co/{self.repository}"):
            folder = hub_file(self.repository, "config.json").parent
            if not all((folder / name).exists() for name in _NEEDED):
                snapshot_download(self.repository, revision=folder.name, allow_patterns=_FILES, ignore_patterns="*/*")
        return folder

    def model(self) -> Any:
        """The whole model, in float32."""
        local = WeightsSource(self.source.model, self.folder)
        return load_transformer(local, self.repository, "AutoModelForImageTextToText")

    def image_processor(self) -> Any:
        from transformers import AutoImageProcessor

        with self.source.reading(str(self.folder)):
            return AutoImageProcessor.from_pretrained(self.folder)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        with self.source.reading(str(self.folder)):
            return AutoTokenizer.from_pretrained(self.folder)

    @cached_property
    def chat_template(self) -> str | None:
        """The processor's, which may differ from the tokenizer's."""
        from transformers import ProcessorMixin

        with self.source.reading(str(self.folder)):
            return ProcessorMixin.get_processor_dict(self.folder)[0].get("chat_template")

    def save(self, folder: Path) -> None:
        for file in {file for pattern in _FILES for file in self.folder.glob(pattern)}:
            with writing(folder / file.name):
                shutil.copyfile(file, folder / file.name)
