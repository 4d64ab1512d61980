"""A light decoder with its networks: a graph for each network, one for the encoder and one for a step of the search."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ...core.console import notice
from ...core.errors import CapError, require
from ...core.files import write_json
from ...infer.features import sources_of
from ...models.decoder import Decoder
from ...models.search import describe_loop_rule
from ...models.search.word_boundaries import WordBoundaries
from ...trained.loading import load_trained
from ...vision.backbones import Backbone
from ..card import write_card
from ..card.measuring import measure_program
from ..programs import ship_program, with_onnx, with_onnx_context
from ..source import NETWORK_NAMES, Export
from . import light_graphs

_REMEDY = "Use --format cap."


def check(export: Export) -> None:
    require(
        not export.run.config.training.context or export.decoder_class.encode_context is Decoder.encode_context,
        f"{export.run.folder}: it encodes context in its own way, which the ONNX program cannot follow. {_REMEDY}",
    )


def write(export: Export, folder: Path) -> None:
    try:
        _write_graphs(export, folder)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise CapError(f"{export.run.folder}: PyTorch cannot convert it to ONNX ({cause}). {_REMEDY}") from error
    networks = {NETWORK_NAMES[kind]: _describe_network(export, kind) for kind in export.networks}
    features = {field: [NETWORK_NAMES[kind], array] for field, (kind, array) in sources_of(export.run).items()}
    settings = {"networks": networks, "features": features, **_describe_search(export)}
    if columns := export.run.config.training.context:
        settings |= {"context": list(columns), "tokenizer": export.run.tokenizer.to_json()}
        ship_program("with_onnx_context", folder, ["onnxruntime>=1.20", "tokenizers>=0.22"])
    else:
        ship_program("with_onnx", folder, ["onnxruntime>=1.20"])
    write_json(folder / "captioner.json", settings)
    program = with_onnx_context if columns else with_onnx
    measured = measure_program(export, lambda: program.Captioner(folder), precision=export.settings.weights_precision)
    write_card(export, folder, measured, library="onnx")


def _write_graphs(export: Export, folder: Path) -> None:
    precision = export.settings.weights_precision
    modules = {kind: _plain_module(export, kind) for kind in export.networks}
    backbone = export.networks.get("grid")
    backbone = backbone if isinstance(backbone, Backbone) else None
    trained = load_trained(export.run, export.captioning, torch.device("cpu"), backbone)

    examples: dict[str, dict[str, Tensor]] = {}
    for kind, module in modules.items():
        pixels = export.networks[kind].prepare(_example_image())[None]
        examples[kind] = {"pixels": pixels}
        if outputs := _outputs_of(export, kind):
            notice(f"Converting the {NETWORK_NAMES[kind]}.")
            path = folder / f"{NETWORK_NAMES[kind]}.onnx"
            examples[kind] |= light_graphs.write_network(
                module, pixels, outputs, path, precision, any_size=kind == "objects"
            )
    notice("Converting the decoder.")
    features = {field: examples[kind][array] for field, (kind, array) in sources_of(export.run).items()}
    if trained.context:
        features["context"] = trained.context([{}])
    light_graphs.write_decoder(trained, features, export.captioning.beam, folder, precision)


def _plain_module(export: Export, kind: str) -> nn.Module:
    """Refuses a network that has no graph, or that the program would give other pixels than cap does."""
    network = export.networks[kind]
    name = export.run.config.networks[kind].model
    module = network.plain()
    if module is None:
        raise CapError(f"{export.run.folder}: its detector is {name}, and only detr converts to ONNX. {_REMEDY}")
    image = _example_image()
    require(
        np.array_equal(with_onnx.resize(image, _describe_network(export, kind))[0], network.prepare(image).numpy()),
        f"{export.run.folder}: {name} resizes images in a way that the ONNX program cannot follow. {_REMEDY}",
    )
    return module


def _example_image() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8))


def _outputs_of(export: Export, kind: str) -> list[str]:
    """The arrays that the decoder reads. A tuned backbone has none, since it is part of the encoder."""
    return [array for source, array in sources_of(export.run).values() if source == kind and array != "pixels"]


def _describe_network(export: Export, kind: str) -> dict[str, Any]:
    provenance = export.run.config.networks[kind].to_json()
    resizing = {key: provenance.get(key) for key in ("size", "longest", "interpolation")}
    return {**resizing, "outputs": _outputs_of(export, kind)}


def _describe_search(export: Export) -> dict[str, Any]:
    """The program spells captions from each token's text, so it needs no tokenizer."""
    tokenizer = export.run.tokenizer
    settings = export.captioning
    return {
        "beam": settings.beam,
        "max_words": settings.max_words,
        "length_penalty": settings.length_penalty,
        "start": tokenizer.special.start,
        "end": tokenizer.special.end,
        "banned": [token for tokens in tokenizer.special.banned for token in tokens],
        "pieces": WordBoundaries(tokenizer).pieces,
        "loop_rule": describe_loop_rule(tokenizer, settings.no_loop, export.run.config.allowed_repeats),
    }
