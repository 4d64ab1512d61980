"""The format `peft`: a `vlm` run's LoRA adapter, which transformers and peft load without cap."""

import re
from pathlib import Path

import safetensors.torch

from ..core.errors import require
from ..models.pretrained.model import Vlm, VlmOptions, lora_config
from ..trained.tensors import load_tensors
from ..vision.backbones.vlm.checkpoint import VlmCheckpoint
from ..vision.weights import WeightsSource
from .source import Export


def write(export: Export, folder: Path) -> None:
    run, config, remedy = export.run, export.run.config, "Use --format cap."
    kind = run.decoder_class(export.settings.decoder)
    require(kind is Vlm, f"{run.folder}: only a vlm run has an adapter, and this is a {config.model}. {remedy}")
    require(not config.training.finetune, f"{run.folder}: an adapter cannot hold its tuned backbone. {remedy}")
    options, weights = VlmOptions.pick(config.options), export.settings.weights or run.origin("grid")
    checkpoint = VlmCheckpoint(WeightsSource(config.networks["grid"].model, weights))
    markup = [token for token in checkpoint.tokenizer.get_added_vocab() if token in options.prompt]
    require(
        not markup, f"{run.folder}: transformers would read {''.join(markup[:1])} in its prompt as markup. {remedy}"
    )

    language, tensors = checkpoint.family.language, {}
    for name, tensor in load_tensors(run.weights_path())[0].items():
        within = name.removeprefix("language.").replace(".default.", ".")
        tensors[f"base_model.model.{language}.{within}"] = tensor
    layers = sorted({name.split(".")[-3] for name in tensors})  # as in q_proj.lora_A.weight
    targets = rf"{re.escape(language)}\..*\.({'|'.join(layers)})"  # the vision tower has layers of the same names
    lora_config(options, targets, base_model_name_or_path=checkpoint.repository).save_pretrained(str(folder))
    (folder / "adapter_model.safetensors").write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
    (folder / "prompt.txt").write_text(options.prompt, "utf-8")
    export.write_card(folder, "adapter.md", {}, checkpoint=checkpoint)
