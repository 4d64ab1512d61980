"""The model card, which is an export's README.md. Each format has a template that extends `base.md`."""

import re
from pathlib import Path
from typing import Any

import jinja2
from huggingface_hub import EvalResult, ModelCardData

from ...core.console import printable
from ...evaluate.signature import COCO_NOTE
from ..source import NETWORK_NAMES, Export
from .measuring import Measurement

CARD = "README.md"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {
    "commas": "{:,}".format,
    "points": lambda score: f"{100 * score:.1f}",
    "percent": "{:.0%}".format,
    "one_line": lambda text: re.sub(r"[`\s]+", " ", text),
}


def write_card(
    export: Export, folder: Path, measured: Measurement | None, *, library: str, template: str = "", **values: Any
) -> None:
    """`library` is the Hub's name for what loads the export. `values` are for `template`, by default the format's."""
    card = _TEMPLATES.get_template(f"{template or export.settings.format}.md").render(
        export=export,
        config=export.run.config,
        metadata=_hub_metadata(export, measured, library),
        measured=measured,
        coco_note=COCO_NOTE,
        network_names=NETWORK_NAMES,
        **values,
    )
    (folder / CARD).write_bytes(printable(card).encode())


def _hub_metadata(export: Export, measured: Measurement | None, library: str) -> str:
    """The YAML that the Hugging Face Hub reads."""
    metadata = ModelCardData(
        library_name=library, pipeline_tag="image-to-text", tags=["image-captioning"], model_name="Image captioner"
    )
    if export.decoder_class.pretrained:
        metadata.pipeline_tag = "image-text-to-text"
        metadata.base_model = export.run.config.networks["grid"].model.partition(":")[2]
    if measured:
        metadata.eval_results = [
            EvalResult(
                task_type=str(metadata.pipeline_tag),
                dataset_type="custom",
                dataset_name="Held-out images",  # the data's own name is the owner's
                dataset_split=measured.split,
                metric_type=name.lower(),
                metric_name=f"{name} ×100",
                metric_value=round(100 * float(score), 1),
            )
            for name, score in measured.scores.scores.items()
        ]
    return metadata.to_yaml()
