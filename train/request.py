"""What the user asked `cap train` for, and the settings that follow: defaults, a parent's, a recipe, then the flags."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ..core.errors import CapError, require, short_list
from ..core.settings import Choices, Origin, refuse_unknown
from ..core.store import FeatureStore
from ..core.text_files import read_text
from ..models.decoder import Decoder
from ..trained.reward_text import parse_reward, without_folders
from ..trained.run import Run
from ..trained.settings import TrainSettings
from .data import Corpus
from .defaults import default_settings
from .inputs import usable_kinds
from .unused import spelling, unused_settings

_INHERITED = ("tokenizer", "sentences", "finetune", "context")  # from a parent run, with its architecture


@dataclass(frozen=True)
class Resolved:
    """Every setting of a run."""

    training: TrainSettings
    options: Any  # the decoder's `Options`
    from_store: dict[str, Any]  # the options that were changed because the store lacks features

    @property
    def values(self) -> dict[str, Any]:
        return asdict(self.training) | asdict(self.options)


@dataclass(frozen=True)
class TrainRequest:
    decoder: type[Decoder]
    recipe: dict[str, Any]  # a named recipe's values, of which a function takes the value that it replaces
    asked: dict[str, Any]  # the flags, over the values in a recipe file. They are honoured or refused

    @classmethod
    def of(cls, decoder: type[Decoder], recipe: str | Path | None, flags: Mapping[str, Any]) -> Self:
        clashes = set(TrainSettings.names()) & set(decoder.Options.names())
        require(
            not clashes, f"{decoder.__name__}: the trainer has settings called {short_list(clashes)}. Rename yours."
        )
        known = TrainSettings.names() + decoder.Options.names()
        named, from_file = _read_recipe(decoder, str(recipe or "default"))
        refuse_unknown(named | from_file, known, f"--recipe {recipe}")
        refuse_unknown(flags, known, decoder.__name__)
        return cls(decoder, named, from_file | dict(flags))

    @property
    def device(self) -> str:
        return TrainSettings(device=(self.recipe | self.asked).get("device", "auto")).device

    def for_new_run(self, store: FeatureStore, parent: Run | None = None) -> Resolved:
        choices = Choices(TrainSettings, self.decoder.Options)
        choices.set(default_settings(self.decoder, store), Origin.DEFAULT)
        if parent:
            inherited = {name: getattr(parent.config.training, name) for name in _INHERITED}
            inherited |= _features_of(parent, store)
            choices.set(asdict(parent.options(self.decoder)) | inherited, Origin.PARENT)
        chosen = self._recipe_over(choices.values) | self.asked
        if chosen.get("sentences") and not self.decoder.pretrained:
            chosen = {"tokenizer": "words"} | chosen
        if "epochs" in chosen:
            chosen = {"validate_every": 1} | chosen
        choices.set(self._for_features(store, parent, choices.values | chosen), Origin.STORE)
        choices.set(chosen, Origin.FLAG)

        training, options = self._build(choices.values)
        if training.finetune and "finetune_lr" not in chosen:
            training, options = self._build(choices.values | {"finetune_lr": min(training.finetune_lr, training.lr)})
        from_store = {name: choices.values[name] for name, origin in choices.origins.items() if origin == Origin.STORE}
        return Resolved(training, options, from_store)

    def for_resuming(self, run: Run, store: FeatureStore, changeable: list[str]) -> Resolved:
        """The run's own settings. A request for others is honoured if they are `changeable`, and else refused."""
        earlier = asdict(run.config.training) | asdict(run.options(self.decoder))
        chosen = self._recipe_over(default_settings(self.decoder, store)) | self.asked
        chosen = {name: value for name, value in chosen.items() if value != "auto"}
        here = {"device": "auto"}
        if earlier["fast"] == "kernels":  # where they cannot be built, training goes on without them
            here["fast"] = "auto"
        resolved = Resolved(*self._build(earlier | here | chosen), from_store={})

        now = _as_recorded(resolved.values)
        changed = [name for name in chosen if name not in changeable and now[name] != earlier[name]]
        differences = short_list(f"{spelling(name, self.decoder)} was {_shown(earlier[name])}" for name in changed)
        require(
            not changed,
            f"{run.folder}: cannot resume with other settings: {differences}. "
            "Give the same ones, or start a new run from it with --from.",
        )
        has_own_reward = any(term.file for term in parse_reward(resolved.training.reward))
        require(
            "reward" in chosen or not (has_own_reward and resolved.training.scst_epochs),
            f"{run.folder}: its reward is {earlier['reward']}, and cap runs no code that the command does not name. "
            "If you trust that file, give --reward again, with its path.",
        )
        return resolved

    def unused_settings(self, store: FeatureStore, parent: Run | None = None) -> dict[str, str]:
        """The settings that were asked for and that a new run would ignore, each with the message that refuses it."""
        resolved = self.for_new_run(store, parent)
        return unused_settings(self.asked, self.decoder, resolved.training, resolved.options, store, parent)

    def describes(self, run: Run, store: FeatureStore) -> bool:
        """Whether a new run on this store would have the settings that `run` has."""
        wanted = _as_recorded(self.for_new_run(store).values)
        found = asdict(run.config.training) | run.config.options
        open_ended = {"device"} | {name for name, value in wanted.items() if value == "auto"}
        if wanted["shuffle_buffer"] is None:
            open_ended.add("shuffle_buffer")
        if wanted["max_words"] is None:
            wanted["max_words"] = Corpus(store, store.captioned_rows("train"), run.tokenizer).max_words
        return all(found.get(name) == wanted[name] for name in wanted.keys() - open_ended)

    def _build(self, values: Mapping[str, Any]) -> tuple[TrainSettings, Any]:
        option_names = self.decoder.Options.names()
        training = {name: value for name, value in values.items() if name not in option_names}
        options = {name: value for name, value in values.items() if name in option_names}
        return TrainSettings(**training), self.decoder.Options(**options)

    def _recipe_over(self, usual: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value(usual[name]) if callable(value) else value for name, value in self.recipe.items()}

    def _for_features(self, store: FeatureStore, parent: Run | None, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """The options that suit what the store has. A parent's stand if the store has all that it read."""
        kinds = usable_kinds(store, self.decoder, values["backbone"], finetune=values["finetune"])
        context = {"context"} if TrainSettings(context=values["context"]).context else set()
        if not parent:
            return self.decoder.for_features(kinds | context)
        needed = set(parent.config.features)
        needs_no_change = "concepts" in needed or bool(context) == bool(parent.config.training.context)
        if needed <= kinds and needs_no_change:
            return {}
        return self.decoder.for_features(((needed & kinds) or kinds) | context)


def _features_of(parent: Run, store: FeatureStore) -> dict[str, str]:
    """The settings that choose the parent's own feature sets, where the store has them beside others."""
    return {
        name: features.name
        for name, kind in (("backbone", "grid"), ("detector", "objects"))
        for features in store.sets_of(kind)
        if len(store.sets_of(kind)) > 1 and features.provenance == parent.config.networks.get(kind)
    }


def _shown(value: Any) -> Any:
    return (",".join(value) or "empty") if isinstance(value, tuple) else value


def _as_recorded(values: dict[str, Any]) -> dict[str, Any]:
    return values | {"reward": without_folders(values["reward"])}


def _read_recipe(decoder: type[Decoder], name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of a named recipe, and those of the TOML file, if `name` is one, that builds on it."""
    recipes = {"default": {}, **decoder.recipes}
    if name in recipes:
        return dict(recipes[name]), {}
    require(
        name.lower().endswith(".toml"), f"--recipe {name}: unknown. Choose from {short_list(recipes)}, or a .toml file."
    )
    try:
        table = tomllib.loads(read_text(Path(name)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CapError(f"{name}: not valid TOML ({error}). Write one `setting = value` on each line.") from error
    values = {key.replace("-", "_"): value for key, value in table.items()}
    base = values.pop("recipe", "default")
    require(isinstance(base, str) and base in recipes, f"{name}: recipe = {base!r}: choose from {short_list(recipes)}.")
    return dict(recipes[base]), values
