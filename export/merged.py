"""The format `merged`: a `vlm` run as a whole transformers model, whose processor cuts no tiles."""

from pathlib import Path
from typing import Any

from ..core.errors import CapError
from .card import write_card
from .source import Export
from .tuned_vlm import TunedVlm


def check(export: Export) -> None:
    TunedVlm(export)


def write(export: Export, folder: Path) -> None:
    vlm = TunedVlm(export)
    _one_view_processor(vlm).save_pretrained(folder)
    model = vlm.merged_model()
    model.generation_config.update(max_new_tokens=vlm.max_tokens, do_sample=False)
    for config in (model.config, model.config.text_config, model.config.vision_config):
        config.name_or_path = ""  # it may be one of the owner's folders
    model.save_pretrained(folder)
    del model
    measured = vlm.ship_transformers_program(folder, vlm.requirements())
    write_card(export, folder, measured, library="transformers", vlm=vlm)


def _one_view_processor(vlm: TunedVlm) -> Any:
    from transformers import AutoProcessor

    try:
        processor = AutoProcessor.from_pretrained(vlm.checkpoint.folder, trust_remote_code=False)
    except ImportError as error:
        raise CapError(f"{vlm.checkpoint.repository}: its processor cannot be loaded. {str(error).strip()}") from error
    for name, value in vlm.checkpoint.family.one_view.items():
        setattr(processor.image_processor, name, value)
    return processor
