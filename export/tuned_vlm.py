"""What the formats of a `vlm` run share: its base model, its adapter and its prompt."""

from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from ..core.errors import CapError, require
from ..core.files import write_json
from ..models.pretrained.model import Vlm, VlmOptions, lora_config
from ..models.pretrained.template import ChatTemplate
from ..vision.backbones.vlm.checkpoint import VlmCheckpoint
from ..vision.weights import WeightsSource, hash_weights
from .card.measuring import Measurement, measure_program
from .programs import ship_program
from .source import Export

GREEDY = {"beam": 1, "length_penalty": 0.0, "no_loop": 0}  # how other programs decode, in cap's terms


class TunedVlm:
    """Making one refuses any run that other programs could not follow."""

    def __init__(self, export: Export) -> None:
        run = export.run
        remedy = "Use --format cap."
        require(
            export.decoder_class is Vlm,
            f"{run.folder}: only a vlm run has the format {export.settings.format}, and this is a "
            f"{run.config.model}. {remedy}",
        )
        require(not run.config.training.finetune, f"{run.folder}: its backbone was tuned too. {remedy}")
        self.export = export
        self.options: VlmOptions = run.options(Vlm)
        self.columns = list(run.config.training.context)
        self.max_tokens = export.captioning.max_words
        weights = export.settings.weights or run.origin("grid")
        self.checkpoint = VlmCheckpoint(WeightsSource(run.config.networks["grid"].model, weights))
        self.template = ChatTemplate(self.checkpoint)
        for token in self.checkpoint.tokenizer.get_added_vocab():
            require(
                token not in self.options.prompt,
                f"{run.folder}: other programs would read {token} in its prompt as markup. {remedy}",
            )

    @property
    def revision(self) -> str | None:
        """The base model's commit on the Hub, unless a local copy was used."""
        return None if self.checkpoint.source.path else self.checkpoint.folder.name

    def base_model(self) -> Any:
        """The whole published model, which must be the one that the adapter was trained beside."""
        model = self.checkpoint.model()
        if hash_weights(model) != self.export.run.config.frozen:
            raise self.checkpoint.source.unfit("the run was trained beside other weights")
        return model

    def adapter(self) -> dict[str, Tensor]:
        """The LoRA matrices by their path in the whole model, such as `….q_proj.lora_A.weight`."""
        language = self.template.family.module
        return {
            f"{language}.{name.removeprefix('language.').replace('.default.', '.')}": tensor
            for name, tensor in self.export.run.weights().items()
        }

    def merged_model(self) -> Any:
        """The base model with each LoRA product added to the weight that it stands beside."""
        model = self.base_model().requires_grad_(False)
        adapter = self.adapter()
        config = lora_config(self.options, [])
        for name, down in adapter.items():
            layer, found, _ = name.partition(".lora_A.")
            if found:
                up = adapter[f"{layer}.lora_B.weight"]
                model.get_submodule(layer).weight.add_(up.float() @ down.float(), alpha=config.lora_alpha / config.r)
        return model

    def write_prompt(self, folder: Path) -> None:
        (folder / "prompt.txt").write_bytes(self.options.prompt.encode())

    def program_settings(self) -> dict[str, Any]:
        """For a program that has no transformers, and so resizes images itself."""
        processor = self.checkpoint.image_processor()
        return {
            "max_tokens": self.max_tokens,
            "context": self.columns,
            "longest": processor.size["longest_edge"],
            "size": processor.max_image_size["longest_edge"],
            "interpolation": Image.Resampling(processor.resample).name.lower(),
        }

    def requirements(self) -> list[str]:
        """What transformers needs to run this family."""
        needs_num2words = self.checkpoint.model_type == "smolvlm"  # SmolVLM2's processor imports it
        return ["torch", "torchvision", "transformers>=5.4", *(["num2words"] if needs_num2words else [])]

    def ship_transformers_program(self, folder: Path, requirements: list[str], **settings: Any) -> Measurement | None:
        """Writes `caption.py` with its settings, and scores it."""
        self.write_prompt(folder)
        one_view = dict(self.checkpoint.family.one_view)
        own = {"max_tokens": self.max_tokens, "context": self.columns, "one_view": one_view}
        write_json(folder / "captioner.json", own | settings)
        ship_program("with_transformers", folder, requirements)

        def load() -> Any:
            from .programs.with_transformers import Captioner

            try:
                return Captioner(folder, base=self.checkpoint.folder)
            except ImportError as error:
                raise CapError(f"transformers cannot run it here. {str(error).strip()}") from error

        return measure_program(self.export, load, precision="fp32", **GREEDY)
