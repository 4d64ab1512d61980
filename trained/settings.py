"""The trainer's settings, which are the flags of `cap train` and are kept in a run's configuration."""

from dataclasses import dataclass

from ..core.device import PRECISIONS
from ..core.errors import require
from ..core.limits import MAX_BEAM, MAX_TOKENS
from ..core.settings import Settings, setting
from ..models.fast.session import FAST_PATHS
from ..text.tokenizers import TOKENIZERS


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    backbone: str | None = setting(None, "Which of the store's patches, if there is a choice.")
    detector: str | None = setting(None, "Which of the store's objects, if there is a choice.")

    tokenizer: str = setting(
        "words", "subword and chars keep case and punctuation; pretrained is vlm's own.", choices=list(TOKENIZERS)
    )
    sentences: bool = setting(False, "With words, keep the ends of sentences.")
    min_count: int = setting(5, "Rarer tokens stay out of the vocabulary.", low=1)
    vocab_size: int | None = setting(None, "The most tokens in the vocabulary.", low=3)
    max_words: int | None = setting(
        None, "Captions are cut to this many tokens. Default: enough for 99.9%.", low=1, high=MAX_TOKENS
    )

    epochs: int = setting(20, "The most epochs of cross-entropy.")
    scst_epochs: int = setting(10, "The most epochs of self-critical training (SCST).")
    patience: int = setting(3, "End a phase after this many epochs without a better validation; 0 for never.")
    stop_on: str = setting(
        "cider",
        "What chooses the best epoch. Default: loss under 200 validation images, else cider.",
        choices=("cider", "loss"),
    )
    batch_size: int = setting(32, "Images in a step, over all processes.", low=1)
    shuffle_buffer: int | None = setting(
        None,
        "Read runs of neighbouring images, and shuffle this many at a time; 0 shuffles all. "
        "Default: 0, unless the features outgrow memory.",
    )
    lr: float = setting(1e-3, "Adam's rate for cross-entropy.")
    scst_lr: float = setting(5e-5, "Adam's rate for self-critical training.")
    schedule: str = setting("cosine", "How the rate falls.", choices=("cosine", "steps"))
    warmup: float = setting(0.3, "Epochs over which the rate rises at first.")
    decay: float = setting(0.8, "With --schedule steps, the factor on the rate of cross-entropy.", high=1)
    decay_epochs: int = setting(3, "Epochs between two uses of --decay.", low=1)
    decay_steps: int | None = setting(None, "Steps between two uses of --decay, instead of epochs.", low=1)
    prior: bool = setting(True, "Start the output's bias at the words' frequencies.")
    label_smoothing: float = setting(0.1, "The share of each target that is spread over all words.", high=0.9)
    average: float = setting(1.0, "Validate and keep a moving average (EMA) of the weights over this many epochs.")
    weight_decay: float = setting(0.05, "AdamW's weight decay, on matrices.")
    l2: float = setting(0.0, "λ in (λ/2)·Σ‖W‖², beside a loss summed over each caption; it replaces --weight-decay.")
    clip: float = setting(5.0, "The gradient's greatest norm; 0 for no limit.")
    reward: str = setting(
        "cider",
        "What self-critical training maximises: cider, bleu, meteor, rouge, clipscore, FILE.py:FUNCTION, "
        "or a sum such as 'cider+0.5*bleu'.",
    )
    clip_model: str = setting("openai/clip-vit-base-patch32", "For --reward clipscore: a CLIP or SigLIP model.")
    baseline: str = setting(
        "leave-one-out", "What a sample's reward is compared with.", choices=("leave-one-out", "greedy")
    )
    samples: int = setting(5, "Captions sampled for each image in self-critical training.", low=1, high=MAX_BEAM)
    scst_temperature: float = setting(0.4, "The temperature of self-critical sampling.", low=0.01, high=100)
    scst_dropout: bool = setting(True, "Sample with dropout. The loss always has it.")
    finetune: bool = setting(False, "Train the backbone too, from random crops of the photographs.")
    finetune_lr: float = setting(1e-5, "Adam's rate for the backbone.")

    beam: int = setting(3, "Beam width, in validation and afterwards.", low=1, high=MAX_BEAM)
    length_penalty: float = setting(
        0.7, "Search ranks by log-probability over length to this power, in validation and afterwards.", high=4
    )
    no_loop: int = setting(
        0,
        "Search writes no run of N words twice, and no shorter one twice in a row; 0 allows loops. "
        "Default: the shortest run that the training captions hardly ever repeat.",
    )
    seed: int = setting(0, "Seeds the initial weights, the order, dropout and sampling.", high=2**32)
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
