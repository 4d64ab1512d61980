"""The format `onnx`: graphs, and a script that captions with onnxruntime, NumPy and Pillow alone."""

import shutil
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ...core.console import notice
from ...core.errors import CapError, require
from ...core.files import write_json
from ...infer.pipeline import sources_of
from ...models.search.word_boundaries import WordBoundaries, joins
from ...text.tokenizers import Tokenizer, Words
from ...trained.decoding import DecodeSettings
from ...trained.loading import load_trained
from ...vision.backbones import Backbone
from ..source import NAMES, Export
from . import graphs

_REQUIREMENTS = "numpy>=1.26\nonnxruntime>=1.20\npillow>=10.3\n"


def write(export: Export, folder: Path) -> None:
    run, settings = export.run, export.settings
    require(
        run.config.model != "vlm",
        f"{run.folder}: a pretrained language model is not exported to ONNX. Use --format peft or --format cap.",
    )
    networks, sources = export.networks(), sources_of(run)
    modules = {kind: network.plain() for kind, network in networks.items()}
    for kind, provenance in run.config.networks.items():
        require(
            modules[kind],
            f"{run.folder}: its detector is {provenance.model}, and only detr converts to ONNX. Use --format cap.",
        )
    backbone = networks.get("grid")
    trained = load_trained(run, settings, torch.device("cpu"), backbone if isinstance(backbone, Backbone) else None)

    described: dict[str, Any] = {}
    arrays = {}
    try:
        for kind, module in modules.items():
            assert module
            pixels, name = networks[kind].prepare(Image.new("RGB", (640, 480), "gray"))[None], NAMES[kind]
            outputs = [array for source, array in sources.values() if source == kind and array != "pixels"]
            arrays[kind] = {"pixels": pixels}
            if outputs:  # a tuned backbone has none: it is part of the encoder
                notice(f"Converting the {name}.")
                path = folder / f"{name}.onnx"
                arrays[kind] |= graphs.write_network(module, pixels, outputs, path, any_size=kind == "objects")
            provenance = run.config.networks[kind].to_json()
            resizing = {key: provenance.get(key) for key in ("size", "longest", "interpolation")}
            described[name] = {**resizing, "outputs": outputs}
        notice("Converting the decoder.")
        features = {field: arrays[kind][array] for field, (kind, array) in sources.items()}
        graphs.write_decoder(trained, features, settings.beam, folder)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise CapError(f"{run.folder}: PyTorch cannot convert it to ONNX ({cause}). Use --format cap.") from error

    named = {field: [NAMES[kind], array] for field, (kind, array) in sources.items()}
    description = {"networks": described, "features": named, **describe_search(run.tokenizer, settings)}
    write_json(folder / "captioner.json", description)
    shutil.copyfile(Path(__file__).with_name("caption.py"), folder / "caption.py")
    (folder / "requirements.txt").write_text(_REQUIREMENTS)
    export.write_card(folder, "onnx/card.md", networks)


def describe_search(tokenizer: Tokenizer, settings: DecodeSettings) -> dict[str, Any]:
    """What the script's search needs. It spells captions from each token's text, so it needs no tokenizer."""
    special, spelling = tokenizer.special, WordBoundaries(tokenizer)
    description = {
        **{name: getattr(settings, name) for name in ("beam", "max_words", "length_penalty", "no_loop")},
        "start": special.start,
        "end": special.end,
        "banned": [token for tokens in special.banned for token in tokens],
        "pieces": spelling.pieces,
    }
    if not isinstance(tokenizer, Words):
        description["opens_word"] = [not continues for continues in spelling.continues]
        description["unfinished"] = [joins(piece[-1]) for piece in spelling.pieces]
    return description
