"""The trainer's settings: the flags of `cap train`, and the `training` section of a run's configuration.

The defaults here are those of a light decoder on a large data set. `train/defaults.py` adapts them to the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..core.errors import require
from ..core.limits import MAX_BEAM, MAX_TOKENS
from ..core.settings import Settings, setting
from ..models.context_text import column_key
from ..models.fast.session import FAST_PATHS
from ..native.int8 import INFERENCE_PRECISIONS
from ..text.tokenizers import TOKENIZERS
from .reward_text import parse_reward

MAX_CONTEXT_COLUMNS = 16

_features = partial(setting, panel="Features")
_tokens = partial(setting, panel="Tokenizer")
_optimiser = partial(setting, panel="Optimiser")
_scst = partial(setting, panel="Self-critical training")
_validation = partial(setting, panel="Validation")
_hardware = partial(setting, panel="Hardware")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    epochs: int = setting(20, "The most epochs of cross-entropy.")
    scst_epochs: int = setting(10, "The most epochs of self-critical training (SCST), which follows.")
    batch_size: int = setting(32, "Images in a step, over all processes.", low=1)
    lr: float = setting(1e-3, "The learning rate of cross-entropy.")
    seed: int = setting(0, "Seeds the initial weights, the order, dropout and sampling.", high=2**32)
    context: Sequence[str] = setting((), "Columns of each image's row that the decoder also reads, with commas.")

    backbone: str | None = _features(None, "Which of the store's patches, if there is a choice.")
    detector: str | None = _features(None, "Which of the store's objects, if there is a choice.")
    finetune: bool = _features(False, "Train the backbone too, from random crops of the images.")
    finetune_lr: float = _features(1e-5, "With --finetune, the backbone's learning rate.")
    context_dropout: float = _features(0.15, "With --context, the share of values withheld in training.", high=0.9)

    tokenizer: str = _tokens(
        "subword",
        "subword and chars keep case and punctuation. "
        "Default: chars for a script without spaces, words for a benchmark's split, else subword.",
        choices=[*TOKENIZERS, "pretrained"],
    )
    sentences: bool = _tokens(False, "With words, keep the full stops between sentences.")
    min_count: int = _tokens(5, "Rarer tokens stay out of the vocabulary.", low=1)
    vocab_size: int | None = _tokens(None, "The most tokens in the vocabulary.", low=3)
    max_words: int | None = _tokens(
        None, "Captions are cut to this many tokens. Default: enough for 99.9% of them.", low=1, high=MAX_TOKENS
    )

    warmup: float = _optimiser(0.3, "Epochs over which the learning rate rises at first.")
    weight_decay: float = _optimiser(0.05, "AdamW's weight decay, on matrices.")
    l2: float = _optimiser(0.0, "λ in (λ/2)·Σ‖W‖², beside a loss summed over each caption; it replaces --weight-decay.")
    clip: float = _optimiser(5.0, "Clip the gradient to this norm; 0 for no limit.")
    label_smoothing: float = _optimiser(0.1, "The share of each target that is spread over all tokens.", high=0.9)
    average: float = _optimiser(1.0, "Validate and keep a moving average (EMA) of the weights over this many epochs.")
    prior: bool = _optimiser(True, "Start the output's bias at the tokens' frequencies.")
    schedule: str = setting("cosine", "How the learning rate falls.", choices=("cosine", "steps"), hidden=True)
    decay: float = setting(0.8, "With the schedule `steps`, the factor on the learning rate.", high=1, hidden=True)
    decay_epochs: int = setting(3, "Epochs between two uses of `decay`.", low=1, hidden=True)
    decay_steps: int | None = setting(None, "Steps between two uses of `decay`, not epochs.", low=1, hidden=True)

    reward: str = _scst(
        "cider",
        "What to maximise: cider, bleu, meteor, rouge, clipscore, FILE.py:FUNCTION, or a sum such as 'cider+0.5*bleu'.",
    )
    clip_model: str = _scst("openai/clip-vit-base-patch32", "For --reward clipscore: a CLIP or SigLIP model.")
    scst_lr: float = _scst(5e-5, "The learning rate.")
    baseline: str = _scst(
        "leave-one-out", "What a sample's reward is compared with.", choices=("leave-one-out", "greedy")
    )
    samples: int = _scst(5, "Captions sampled for each image.", low=1, high=MAX_BEAM)
    scst_temperature: float = _scst(0.4, "The temperature of sampling.", low=0.01, high=100)
    scst_dropout: bool = _scst(True, "Sample with dropout. The loss always has it.")

    validate_every: int = _validation(
        1, "Validate after this many epochs of cross-entropy, and after the last. With --epochs, it is 1.", low=1
    )
    patience: int = _validation(3, "End a phase after this many epochs without a better validation; 0 for never.")
    stop_on: str = _validation(
        "cider",
        "What chooses the best epoch. Default: loss under 200 validation images, else cider.",
        choices=("cider", "loss"),
    )
    beam: int = _validation(3, "Beam width, in validation and afterwards.", low=1, high=MAX_BEAM)
    length_penalty: float = _validation(
        0.7, "Search ranks by log-probability over length to this power, in validation and afterwards.", high=4
    )
    no_loop: int = _validation(
        3,
        "Search writes no n-gram of N words twice, and no shorter one twice in a row; 0 allows loops. "
        "Default: fitted to the training captions, and whatever they repeat stays allowed.",
    )

    device: str = _hardware("auto", "auto, cpu, mps, cuda or cuda:N.")
    precision: str = _hardware(
        "auto",
        "auto is bf16 where the hardware has it. int8 is for vlm on a CPU, and is auto where it is fastest.",
        choices=INFERENCE_PRECISIONS,
    )
    fast: str = _hardware("auto", "kernels needs a C compiler, torch does not, and none is plain.", choices=FAST_PATHS)
    shuffle_buffer: int | None = _hardware(
        None,
        "Read runs of neighbouring images, and shuffle this many at a time; 0 shuffles all. "
        "Default: 0, unless the features outgrow memory.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "context", _parse_columns(self.context))
        require(self.epochs or self.scst_epochs, "--epochs 0 with --scst-epochs 0 leaves nothing to train.")
        require(
            self.samples > 1 or self.baseline == "greedy",
            "--samples 1: leave-one-out needs at least two. Give more, or --baseline greedy.",
        )
        parse_reward(self.reward)


def _parse_columns(given: Sequence[str]) -> tuple[str, ...]:
    """Each name once."""
    require(all(isinstance(text, str) for text in given), f"--context {given!r}: expected the names of columns.")
    names = [name.strip() for text in given for name in text.split(",") if name.strip()]
    columns = tuple({column_key(name): name for name in names}.values())
    require(
        len(columns) <= MAX_CONTEXT_COLUMNS,
        f"--context: {len(columns):,} columns are more than the limit of {MAX_CONTEXT_COLUMNS}. Name fewer.",
    )
    return columns
