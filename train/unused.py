"""Settings that a run would accept and then ignore, so that they can be refused."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ..core.settings import flag
from ..core.store import FeatureStore
from ..models.decoder import Decoder
from ..trained.reward_text import parse_reward
from ..trained.run import Run
from ..trained.settings import TrainSettings
from .inputs import fields_read, kinds_read

FITTED_TOKENIZER_SETTINGS = ("tokenizer", "sentences", "min_count", "vocab_size")
_SCST_SETTINGS = ("reward", "scst_lr", "baseline", "samples", "scst_temperature", "scst_dropout")
_SWITCHED_OFF = (None, False, "none")  # what asks for nothing is honoured by doing nothing


def unused_settings(
    asked: Mapping[str, Any],
    decoder: type[Decoder],
    settings: TrainSettings,
    options: Any,
    store: FeatureStore,
    parent: Run | None,
) -> dict[str, str]:
    """Those of `asked` that would have no effect, each with the message that refuses it."""
    reasons = _unused_by_trainer(settings, asked)
    reasons |= {name: f"needs {need}" for name, need in decoder.unused_options(options).items()}
    kinds = kinds_read(fields_read(store, decoder, options, settings.backbone))
    if "grid" not in kinds:
        reasons["backbone"] = "chooses patches, and this model reads none with these settings"
    if "objects" not in kinds:
        reasons["detector"] = "chooses objects, and this model reads none with these settings"
    if not len(store.captioned_rows("val")):
        reasons |= dict.fromkeys(("patience", "stop_on"), "needs validation images, and this store has none")
    if parent:
        reasons["prior"] = "is for a run that starts from nothing, not from --from"
    if decoder.pretrained:
        reasons |= dict.fromkeys(FITTED_TOKENIZER_SETTINGS, "does not apply: this model brings its own tokenizer")
        reasons["prior"] = "does not apply: this model's output is pretrained"
        if settings.tokenizer == "pretrained":
            del reasons["tokenizer"]

    return {
        name: f"{spelling(name, decoder)}: {reasons[name]}. Change that, or leave it out."
        for name, value in asked.items()
        if name in reasons and value not in _SWITCHED_OFF
    }


def spelling(name: str, decoder: type[Decoder]) -> str:
    """A setting as the user gives it: its flag or, if it is only for recipe files, its name."""
    settings = (*fields(TrainSettings), *fields(decoder.Options))
    is_hidden = any(field.name == name and field.metadata.get("hidden") for field in settings)
    return name if is_hidden else flag(name)


def _unused_by_trainer(settings: TrainSettings, asked: Mapping[str, Any]) -> dict[str, str]:
    reasons = {}
    if not settings.finetune:
        reasons["finetune_lr"] = "needs --finetune"
    if not settings.context:
        reasons["context_dropout"] = "needs --context"
    if not settings.epochs:
        reasons["validate_every"] = "is for cross-entropy, and this run has --epochs 0"
    if settings.tokenizer != "words":
        reasons["sentences"] = "needs --tokenizer words, as the others keep all punctuation"
    if settings.l2:
        reasons["weight_decay"] = "needs --l2 0, as that replaces it"
    if settings.decay_steps:
        reasons["decay_epochs"] = "is replaced by decay_steps"
    if settings.schedule != "steps":
        reasons |= dict.fromkeys(("decay", "decay_epochs", "decay_steps"), 'needs schedule = "steps"')
    if not any(term.name == "clipscore" for term in parse_reward(settings.reward)):
        reasons["clip_model"] = "needs --reward clipscore"
    # Who gives --scst-epochs 0 knows that the phase is off, and --resume can switch it on with these settings.
    if not settings.scst_epochs and "scst_epochs" not in asked:
        reasons |= dict.fromkeys(_SCST_SETTINGS, "needs --scst-epochs 1 or more, and this run has 0")
    return reasons
