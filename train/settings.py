"""The settings of `cap train`: defaults that suit the data's size, then a recipe, then the flags."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.device import PRECISIONS
from ..core.errors import CapError, require, some
from ..core.limits import MAX_BEAM, MAX_TOKENS
from ..core.settings import Settings, refuse_unknown, setting
from ..core.text.files import read_text
from ..core.text.vocabulary import TOKENIZERS
from ..models.decoder import Decoder
from ..models.fast.session import FAST_PATHS
from ..models.pyramid import LARGE


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    backbone: str | None = setting(None, "Which of the store's patches, if there is a choice.")
    detector: str | None = setting(None, "Which of the store's objects, if there is a choice.")

    tokenizer: str = setting("words", "subword and chars keep case and punctuation.", choices=TOKENIZERS)
    sentences: bool = setting(False, "With words, keep the ends of sentences.")
    min_count: int = setting(5, "Rarer tokens stay out of the vocabulary.", low=1)
    vocab_size: int | None = setting(None, "The most tokens in the vocabulary.", low=3)
    max_words: int | None = setting(
        None, "Captions are cut to this many tokens. Default: enough for 99.9%.", low=1, high=MAX_TOKENS
    )

    epochs: int = setting(20, "The most epochs of cross-entropy.")
    scst_epochs: int = setting(10, "The most epochs of self-critical training.")
    patience: int = setting(3, "End a phase after this many epochs without a better validation; 0 for never.")
    stop_on: str = setting("cider", "What validates cross-entropy training.", choices=("cider", "loss"))
    batch_size: int = setting(32, "Images in a step, over all processes.", low=1)
    lr: float = setting(1e-3, "Adam's rate for cross-entropy.")
    scst_lr: float = setting(5e-5, "Adam's rate for self-critical training.")
    schedule: str = setting("cosine", "How the rate falls.", choices=("cosine", "steps"))
    warmup: float = setting(0.3, "Epochs over which the rate rises at first.")
    decay: float = setting(0.8, "With --schedule steps, the factor on the rate of cross-entropy.", high=1)
    decay_epochs: int = setting(3, "Epochs between its uses.", low=1)
    decay_steps: int | None = setting(None, "Steps between its uses, instead of epochs.", low=1)
    prior: bool = setting(True, "Start the output's bias at the words' frequencies.")
    label_smoothing: float = setting(0.1, "The share of each target that is spread over all words.", high=0.9)
    average: float = setting(1.0, "Validate and keep a moving average of the weights over this many epochs.")
    weight_decay: float = setting(0.05, "AdamW's, on matrices.")
    l2: float = setting(0.0, "λ in (λ/2)·Σ‖W‖², beside a loss summed over each caption; it replaces --weight-decay.")
    clip: float = setting(5.0, "The gradient's greatest norm; 0 for no limit.")
    baseline: str = setting("leave-one-out", "Of the self-critical reward.", choices=("leave-one-out", "greedy"))
    samples: int = setting(5, "Captions sampled for each image in self-critical training.", low=1, high=MAX_BEAM)
    scst_temperature: float = setting(0.4, "Of the policy that draws them.", low=0.01, high=100)
    scst_dropout: bool = setting(True, "Draw them with dropout. They are always learnt from with it.")
    finetune: bool = setting(False, "Train the backbone too, from random crops of the photographs.")
    finetune_lr: float = setting(1e-5, "The backbone's rate.")

    beam: int = setting(3, "For validation, and the run's default afterwards.", low=1, high=MAX_BEAM)
    length_penalty: float = setting(0.7, "Likewise; see `cap eval --help`.", high=4)
    seed: int = setting(0, "Of the initial weights, the order, dropout and sampling.", high=2**32)
    precision: str = setting("auto", "auto is bf16 where the hardware has it.", choices=PRECISIONS)
    device: str = setting("auto", "auto, cpu, mps, cuda or cuda:N.")
    fast: str = setting("auto", "kernels needs a C compiler, torch does not, and none is plain.", choices=FAST_PATHS)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.epochs or self.scst_epochs, "--epochs 0 with --scst-epochs 0 leaves nothing to train.")
        require(
            self.samples > 1 or self.baseline == "greedy",
            "--samples 1: leave-one-out needs at least two. Give more, or --baseline greedy.",
        )


def sized_defaults(images: int) -> dict[str, Any]:
    """A small data set needs more passes, in smaller batches, and cannot spare its rare words."""
    if images >= LARGE:
        return {}
    small = images < 2000
    return {
        "epochs": min(60, max(8, math.ceil(20_000 / images))),
        "scst_epochs": 2,
        "patience": 8 if small else 3,
        "batch_size": 16 if small else 32,
        "min_count": 1 if images < 500 else 2 if small else 5,
        "lr": 4e-3,
        "weight_decay": 0.3,
        "scst_lr": 2e-4,
    }


def chosen_values(decoder: type[Decoder], recipe: str | Path | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """What the user asked for: the recipe's values, and the flags over them. A recipe's function scales a default."""
    known = TrainSettings.names() + decoder.Options.names()
    clashes = set(TrainSettings.names()) & set(decoder.Options.names())
    require(not clashes, f"{decoder.__name__}: the trainer already has settings called {some(clashes)}. Rename yours.")
    values = _recipe(decoder, str(recipe or "default"))
    refuse_unknown(values, known, f"--recipe {recipe}")
    refuse_unknown(flags, known, decoder.__name__)
    return {**values, **flags}


def _recipe(decoder: type[Decoder], name: str) -> dict[str, Any]:
    recipes = {"default": {}, **decoder.recipes}
    if name in recipes:
        return dict(recipes[name])
    require(name.lower().endswith(".toml"), f"--recipe {name}: unknown. Choose from {some(recipes)}, or a .toml file.")
    try:
        values = {key.replace("-", "_"): value for key, value in tomllib.loads(read_text(Path(name))).items()}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CapError(f"{name}: not valid TOML ({error}). Write one `setting = value` on each line.") from error
    base = values.pop("recipe", "default")
    require(isinstance(base, str) and base in recipes, f"{name}: recipe = {base!r}: choose from {some(recipes)}.")
    return {**recipes[base], **values}
