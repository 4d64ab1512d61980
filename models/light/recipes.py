"""Named sets of settings, for the decoders and their trainer. `docs/han.md` and `docs/cnn.md` give the sources.

A value that is a function takes the default that it replaces, which may depend on the data.
"""

from typing import Any

_PLAIN: dict[str, Any] = {
    "tokenizer": lambda usual: "words" if usual == "subword" else usual,
    "schedule": "steps",
    "warmup": 0,
    "prior": False,
    "weight_decay": 0.0,
    "label_smoothing": 0.0,
    "average": 0.0,
    "batch_size": 10,
    "length_penalty": 0.0,
    "no_loop": 0,
}

HAN_PAPER = _PLAIN | {
    "width": 512,
    "dropout": 0.5,
    "normalise": False,
    "positions": False,
    "spare_slots": True,
    "concept_vectors": "words",
    "min_count": 5,
    "epochs": 30,
    "scst_epochs": 10,
    "patience": 0,
    "lr": 5e-4,
    "decay": 0.8,
    "decay_epochs": 3,
    "scst_lr": 5e-5,
    "baseline": "greedy",
    "scst_temperature": 1.0,
    "beam": 3,
}

_CNN_TRAINING = _PLAIN | {
    "vocab_size": 10_000,
    "min_count": 1,
    "epochs": 100,
    "scst_epochs": 0,
    "patience": 3,
    "stop_on": "loss",
    "lr": 1e-3,
    "decay": 0.5,
    "decay_steps": 50_000,
    "l2": 1e-5,
    "clip": 0.0,
    "beam": 1,
    "max_words": 70,
}

CNN_PAPER = _CNN_TRAINING | {
    "width": 300,
    "hidden": 1024,
    "project": 0,
    "skip_every": 0,
    "dropout": 0.0,
    "normalise": False,
    "scale_scores": False,
    "initial_std": 0.01,
}

CNN_PARAGRAPHS = CNN_PAPER | {
    "layers": 20,
    "kernel": 7,
    "skip_every": 3,
    "hierarchical": False,
    "vocab_size": 5_000,
    "max_words": 150,
    "decay_steps": 10_000,
    "clip": 5.0,  # the paper is silent, and without it twenty layers diverge
    "sentences": True,
}

# NIC is here as CNN+CNN's baseline, so it trains as that does.
NIC_PAPER = _CNN_TRAINING | {"width": 512, "dropout": 0.3, "normalise": False}

BEST: dict[str, Any] = {
    "scst_epochs": lambda usual: usual + 4,
    "patience": lambda usual: usual * 2,
}

HAN_BEST = BEST | {"scst_epochs": 24, "scst_lr": lambda usual: usual * 2}

TRANSFORMER_BEST = BEST | {"epochs": lambda usual: usual + 6}
