"""Resolving the settings of `cap train`: defaults that suit the data, a parent run, a recipe, then the flags."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..core.errors import CapError, require, short_list
from ..core.settings import Choices, Origin, flag, refuse_unknown
from ..core.store import FeatureStore
from ..core.text_files import read_text
from ..models.decoder import Decoder
from ..models.light.pyramid import LARGE
from ..models.light.recipes import Preferred
from ..models.search.loops import unrepeated_run
from ..trained.run import Run
from ..trained.settings import TrainSettings
from .data import Corpus
from .validation import FEW_IMAGES

_INHERITED = ("tokenizer", "sentences", "finetune")  # from a parent run, with its architecture
_OF_A_FITTED_TOKENIZER = ("tokenizer", "sentences", "min_count", "vocab_size")


@dataclass(frozen=True)
class TrainRequest:
    """What the user asked for. A recipe's value may be a function, which takes the default for the data's size."""

    decoder: type[Decoder]
    recipe: dict[str, Any]
    flags: dict[str, Any]
    preferred: dict[str, Any]  # by the recipe

    @classmethod
    def of(cls, decoder: type[Decoder], recipe: str | Path | None, flags: Mapping[str, Any]) -> "TrainRequest":
        known = TrainSettings.names() + decoder.Options.names()
        clashes = set(TrainSettings.names()) & set(decoder.Options.names())
        require(
            not clashes, f"{decoder.__name__}: the trainer has settings called {short_list(clashes)}. Rename yours."
        )
        values = _recipe(decoder, str(recipe or "default"))
        refuse_unknown(values, known, f"--recipe {recipe}")
        refuse_unknown(flags, known, decoder.__name__)
        preferred = {name: each.value for name, each in values.items() if isinstance(each, Preferred)}
        return cls(decoder, {name: values[name] for name in values if name not in preferred}, dict(flags), preferred)

    @property
    def device(self) -> str:
        return TrainSettings(device=(self.recipe | self.flags).get("device", "auto")).device

    def for_new_run(self, store: FeatureStore, parent: Run | None = None) -> Choices:
        choices = Choices(TrainSettings, self.decoder.Options)
        choices.set(self._defaults(store) | self.preferred, Origin.DEFAULT)
        if parent:
            inherited = {name: getattr(parent.config.training, name) for name in _INHERITED}
            choices.set(asdict(self.decoder.Options.pick(parent.config.options)) | inherited, Origin.PARENT)
        choices.set(self.decoder.for_features({each.kind for each in store.sets.values()}), Origin.STORE)
        choices.set(self._recipe_values(store), Origin.RECIPE)
        choices.set(self.flags, Origin.FLAG)
        defaults = self._defaults(store)
        if defaults["tokenizer"] == "pretrained":
            idle = [flag(name) for name in _OF_A_FITTED_TOKENIZER if choices.values[name] != defaults[name]]
            require(not idle, f"{short_list(idle)}: this model brings its own tokenizer. Leave that out.")
        return choices

    def for_resuming(self, run: Run, store: FeatureStore, changeable: list[str]) -> TrainSettings:
        """The run's own settings. A request for others is honoured if they are `changeable`, and else refused."""
        earlier = asdict(run.config.training) | asdict(self.decoder.Options.pick(run.config.options))
        asked = {name: value for name, value in (self._recipe_values(store) | self.flags).items() if value != "auto"}
        # Where the run's kernels cannot be built, training goes on without them.
        here = {"device": "auto"} | ({"fast": "auto"} if earlier["fast"] == "kernels" else {})
        values = earlier | here | asked
        settings = TrainSettings.pick(values)
        now = asdict(settings) | asdict(self.decoder.Options.pick(values))
        changed = [name for name in asked if name not in changeable and now[name] != earlier[name]]
        require(
            not changed,
            f"{run.folder}: cannot resume with other settings: "
            f"{short_list(f'{flag(name)} was {earlier[name]}' for name in changed)}. Start a new run with --from.",
        )
        return settings

    def describes(self, run: Run, store: FeatureStore) -> bool:
        """Whether a new run on this store would have the settings that `run` has."""
        values = self.for_new_run(store).values
        wanted = asdict(TrainSettings.pick(values)) | asdict(self.decoder.Options.pick(values))
        found = asdict(run.config.training) | asdict(self.decoder.Options.pick(run.config.options))
        open_ended = {"device"} | {name for name, value in wanted.items() if value == "auto"}
        if wanted["shuffle_buffer"] is None:
            open_ended.add("shuffle_buffer")
        if wanted["max_words"] is None:
            wanted["max_words"] = Corpus(store, "train", run.tokenizer, None).max_words
        return all(found[name] == wanted[name] for name in wanted.keys() - open_ended)

    def _defaults(self, store: FeatureStore) -> dict[str, Any]:
        rows = store.captioned_rows("train")
        images = len(rows)
        require(images, f"{store.path}: has no training images with captions. Extract a data set that has annotations.")
        some_captions = [store.captions(row)[0] for row in rows[:: math.ceil(images / 2000)]]
        fitted = {"no_loop": unrepeated_run(some_captions)}
        steady = {"stop_on": "loss"} if len(store.captioned_rows("val")) < FEW_IMAGES else {}
        return asdict(TrainSettings()) | fitted | sized_defaults(images) | steady | dict(self.decoder.defaults(images))

    def _recipe_values(self, store: FeatureStore) -> dict[str, Any]:
        defaults = self._defaults(store)
        return {name: value(defaults[name]) if callable(value) else value for name, value in self.recipe.items()}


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


def _recipe(decoder: type[Decoder], name: str) -> dict[str, Any]:
    recipes = {"default": {}, **decoder.recipes}
    if name in recipes:
        return dict(recipes[name])
    require(
        name.lower().endswith(".toml"), f"--recipe {name}: unknown. Choose from {short_list(recipes)}, or a .toml file."
    )
    try:
        values = {key.replace("-", "_"): value for key, value in tomllib.loads(read_text(Path(name))).items()}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CapError(f"{name}: not valid TOML ({error}). Write one `setting = value` on each line.") from error
    base = values.pop("recipe", "default")
    require(isinstance(base, str) and base in recipes, f"{name}: recipe = {base!r}: choose from {short_list(recipes)}.")
    return {**recipes[base], **values}
