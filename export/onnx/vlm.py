"""A `vlm` run with its adapter merged in, in the layout of transformers.js."""

import json
from pathlib import Path
from typing import Any

import onnx_ir as ir

from ...core.errors import require
from ...core.files import write_json
from ..card import write_card
from ..card.measuring import measure_program
from ..programs import ship_program, ship_script, with_onnx_vlm
from ..source import Export
from ..tuned_vlm import GREEDY, TunedVlm
from . import vlm_graphs
from .int8 import quantise

_GRAPHS = (vlm_graphs.vision_encoder, vlm_graphs.embed_tokens, vlm_graphs.decoder_model_merged)
_SUFFIXES = {"fp32": "", "int8": "_int8"}  # by which transformers.js finds each `dtype`


def check(export: Export) -> None:
    vlm = TunedVlm(export)
    require(
        vlm_graphs.is_supported(vlm.checkpoint.config()) and vlm.program_settings()["interpolation"] == "lanczos",
        f"{export.run.folder}: only SmolVLM's kinds of layer and its resizing convert to ONNX. Use --format merged.",
    )


def write(export: Export, folder: Path) -> None:
    vlm = TunedVlm(export)
    precision = export.settings.weights_precision
    _write_graphs(vlm.merged_model(), folder / "onnx", precision)
    _write_model_settings(vlm, folder, precision)
    _write_processor(vlm, folder)

    opening, before_prompt, after_prompt = vlm.template.markup_ids()
    markup = {"before_image": opening, "before_prompt": before_prompt, "after_prompt": after_prompt}
    write_json(folder / "captioner.json", vlm.program_settings() | markup | {"suffix": _SUFFIXES[precision]})
    vlm.write_prompt(folder)
    ship_program("with_onnx_vlm", folder, ["onnxruntime>=1.20", "tokenizers>=0.22"])
    ship_script(folder)
    measured = measure_program(export, lambda: with_onnx_vlm.Captioner(folder), precision=precision, **GREEDY)
    write_card(export, folder, measured, library="transformers.js", template="onnx_vlm", vlm=vlm)


def _write_graphs(model: Any, folder: Path, precision: str) -> None:
    folder.mkdir()
    for build in _GRAPHS:
        graph = build(model)
        if precision == "int8":
            quantise(graph)
        name = f"{build.__name__}{_SUFFIXES[precision]}.onnx"
        ir.save(graph, folder / name, external_data=f"{name}_data")


def _write_model_settings(vlm: TunedVlm, folder: Path, precision: str) -> None:
    config = vlm.checkpoint.config()
    settings = json.loads(config.to_json_string(use_diff=False), object_hook=_without_origin)
    settings["transformers.js_config"] = {"dtype": precision, "use_external_data_format": True}
    write_json(folder / "config.json", settings)
    end = vlm.export.run.tokenizer.special.end
    generation = {"do_sample": False, "max_new_tokens": vlm.max_tokens, "eos_token_id": end, "pad_token_id": end}
    write_json(folder / "generation_config.json", generation)


def _write_processor(vlm: TunedVlm, folder: Path) -> None:
    """In the files that transformers.js reads, which are not those that transformers now writes."""
    checkpoint = vlm.checkpoint
    images = checkpoint.image_processor()
    preprocessing = {
        "processor_class": "Idefics3Processor",
        "image_processor_type": "Idefics3ImageProcessor",
        **dict.fromkeys(("do_convert_rgb", "do_resize", "do_rescale", "do_normalize"), True),
        "do_image_splitting": False,
        "size": {"longest_edge": images.size["longest_edge"]},
        "max_image_size": {"longest_edge": images.max_image_size["longest_edge"]},
        "resample": int(images.resample),
        "rescale_factor": images.rescale_factor,
        "image_mean": list(images.image_mean),
        "image_std": list(images.image_std),
    }
    write_json(folder / "preprocessor_config.json", preprocessing)
    write_json(folder / "processor_config.json", {"image_seq_len": vlm.export.run.config.networks["grid"].cells})

    tokenizer = checkpoint.tokenizer
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    tokenizing = {
        "tokenizer_class": "PreTrainedTokenizer",
        "chat_template": checkpoint.chat_template or tokenizer.chat_template,
        "clean_up_tokenization_spaces": False,
        "pad_token": tokenizer.pad_token,
        "padding_side": "left",
    }
    write_json(folder / "tokenizer_config.json", tokenizing)


def _without_origin(settings: dict[str, Any]) -> dict[str, Any]:
    """It may be one of the owner's folders."""
    return {key: value for key, value in settings.items() if key != "_name_or_path"}
