"""Finding, loading and copying a published vision-language model's files."""

import json
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from ....core.errors import require, short_list
from ....core.files import write_json, writing
from ...weights import WEIGHTS_FILE, WeightsSource, hub_file, load_transformer, read_json
from .towers import VISION_FAMILIES

PREFIX = "vlm:"

_SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
)
_TOKENIZER_FILES = (
    "tokenizer.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "vocab.json",
    "merges.txt",
    "chat_template.json",
    "chat_template.jinja",
)
# In the order in which transformers looks for them. An index names the shards of a large model.
_WEIGHTS_FILES = (WEIGHTS_FILE, f"{WEIGHTS_FILE}.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_DOWNLOADED = [*_SETTINGS_FILES, *_TOKENIZER_FILES, "model*.safetensors*"]
_NEEDED = (WEIGHTS_FILE, "tokenizer.json", "tokenizer_config.json", "preprocessor_config.json")
_PATH_KEY_ENDINGS = ("name_or_path", "_file")  # of the settings in which transformers notes where a model was read


class VlmCheckpoint:
    def __init__(self, source: WeightsSource) -> None:
        self.source = source
        self.repository = source.model.removeprefix(PREFIX)
        self.model_type = str(read_json(source, self.repository, "config.json").get("model_type"))
        require(
            self.model_type in VISION_FAMILIES,
            f"{source.model}: a model of type {self.model_type}, but {PREFIX} takes {short_list(VISION_FAMILIES)}.",
        )
        self.family = VISION_FAMILIES[self.model_type]

    @cached_property
    def folder(self) -> Path:
        """The user's, or the one in the hub's cache. A cached revision is kept."""
        from huggingface_hub import snapshot_download

        if self.source.path:
            return self.source.path
        with self.source.reading(f"https://huggingface.co/{self.repository}"):
            folder = hub_file(self.repository, "config.json").parent
            if not all((folder / name).exists() for name in _NEEDED):
                revision = folder.name
                snapshot_download(self.repository, revision=revision, allow_patterns=_DOWNLOADED, ignore_patterns="*/*")
        return folder

    def model(self) -> Any:
        """The whole model, in float32."""
        local = WeightsSource(self.source.model, self.folder)
        return load_transformer(local, self.repository, "AutoModelForImageTextToText")

    def config(self) -> Any:
        return self._load("AutoConfig")

    def image_processor(self) -> Any:
        return self._load("AutoImageProcessor")

    @cached_property
    def tokenizer(self) -> Any:
        return self._load("AutoTokenizer")

    @cached_property
    def chat_template(self) -> str | None:
        """The processor's, which may differ from the tokenizer's."""
        from transformers import ProcessorMixin

        with self.source.reading(str(self.folder)):
            return ProcessorMixin.get_processor_dict(self.folder)[0].get("chat_template")

    def save(self, folder: Path) -> None:
        """Copies the model's own files, and nothing else that lies beside them."""
        for name in _SETTINGS_FILES:
            if (self.folder / name).is_file():
                write_json(folder / name, json.loads((self.folder / name).read_bytes(), object_hook=_without_paths))
        for name in (*_TOKENIZER_FILES, *self._weights_files()):
            if (self.folder / name).is_file():
                with writing(folder / name):
                    shutil.copyfile(self.folder / name, folder / name)

    def _weights_files(self) -> list[str]:
        name = next(name for name in _WEIGHTS_FILES if (self.folder / name).is_file())
        if not name.endswith(".json"):
            return [name]
        shards = json.loads((self.folder / name).read_bytes())["weight_map"].values()
        return [name, *sorted({Path(shard).name for shard in shards})]

    def _load(self, class_name: str) -> Any:
        import transformers

        with self.source.reading(str(self.folder)):
            return getattr(transformers, class_name).from_pretrained(self.folder, trust_remote_code=False)


def _without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.endswith(_PATH_KEY_ENDINGS)}
