"""The format `gguf`: a `vlm` run with its adapter merged in, for llama.cpp."""

import shutil
from pathlib import Path

from ...core.errors import CapError, require
from ...core.files import write_json
from ...models.context_text import instruction
from ..card import write_card
from ..card.measuring import measure_program
from ..programs import ship_program, with_llama
from ..source import Export
from ..tuned_vlm import GREEDY, TunedVlm
from . import files


def check(export: Export) -> None:
    """llama.cpp writes the markup around an image itself, so it can follow only one form of prompt."""
    vlm = TunedVlm(export)
    prompt = vlm.options.prompt
    before, after = (vlm.checkpoint.tokenizer.decode(ids) for ids in vlm.template.prompt_ids(prompt))
    require(
        (before, after) == (files.BEFORE_IMAGE, files.AFTER_IMAGE.format(prompt=prompt)),
        f"{export.run.folder}: llama.cpp cannot follow this model's chat template. Use --format merged.",
    )
    require(
        "\n\n" not in instruction(prompt, dict.fromkeys(vlm.columns, "a value")),
        f"{export.run.folder}: llama.cpp would misread the empty line in its prompt. Use --format merged.",
    )


def write(export: Export, folder: Path) -> None:
    vlm = TunedVlm(export)
    model = vlm.merged_model()
    processor = vlm.checkpoint.image_processor()
    precision = export.settings.weights_precision
    end_token = export.run.tokenizer.special.end
    files.write_language_model(folder / "model.gguf", model, vlm.checkpoint.tokenizer, end_token, precision)
    files.write_vision_tower(folder / "mmproj.gguf", model, processor, precision)
    del model

    write_json(folder / "captioner.json", vlm.program_settings())
    vlm.write_prompt(folder)
    ship_program("with_llama", folder)

    try:
        measured = measure_program(export, lambda: _start(folder), precision=precision, **GREEDY)
    except with_llama.ServerError as error:
        raise CapError(f"{export.run.folder}: llama.cpp cannot run it. Upgrade llama.cpp. {error}") from error
    write_card(export, folder, measured, library="gguf", vlm=vlm, precision=precision)


def _start(folder: Path) -> with_llama.Captioner:
    """The files need no llama.cpp to be written, so its absence costs only the scores."""
    require(shutil.which(with_llama.SERVER), with_llama.NOT_INSTALLED)
    return with_llama.Captioner(folder)
