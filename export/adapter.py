"""The format `peft`: a `vlm` run's LoRA adapter, which transformers and peft load without cap."""

import re
from pathlib import Path

import safetensors.torch

from ..models.pretrained.model import lora_config
from .card import write_card
from .source import Export
from .tuned_vlm import TunedVlm


def check(export: Export) -> None:
    TunedVlm(export)


def write(export: Export, folder: Path) -> None:
    vlm = TunedVlm(export)
    vlm.base_model()  # refuses other weights, which the card would otherwise be scored with
    base = vlm.checkpoint.repository
    tensors = {f"base_model.model.{name}": tensor for name, tensor in vlm.adapter().items()}
    (folder / "adapter_model.safetensors").write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))

    # The vision tower has layers of the same names, so the pattern starts with the language half.
    layers = sorted({name.split(".")[-3] for name in tensors})  # as in q_proj.lora_A.weight
    targets = rf"{re.escape(vlm.template.family.module)}\..*\.({'|'.join(layers)})"
    lora_config(vlm.options, targets, base_model_name_or_path=base, revision=vlm.revision).save_pretrained(str(folder))

    requirements = [*vlm.requirements(), "peft"]
    measured = vlm.ship_transformers_program(folder, requirements, base_model=base, revision=vlm.revision)
    write_card(export, folder, measured, library="peft", vlm=vlm)
