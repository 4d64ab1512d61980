"""Choosing among a store's feature sets: by the user's words for training, by a run's recipes afterwards."""

from collections.abc import Mapping
from typing import Any

from ..errors import CapError, require, some
from .index import FeatureSet
from .reader import FeatureStore

FLAGS = {"grid": "--backbone", "objects": "--detector"}
_EXAMPLES = {"grid": "resnet101", "objects": "fasterrcnn"}


def sets_of(store: FeatureStore, kind: str) -> list[FeatureSet]:
    return [features for features in store.sets.values() if features.kind == kind]


def choose_set(store: FeatureStore, kind: str, wanted: str | None, *, preferred: str | None = None) -> FeatureSet:
    """The set that `wanted` names, by its model's string or its own name; without it, the only one."""
    flag, found = FLAGS[kind], sets_of(store, kind)
    if wanted:
        by_model = [features for features in found if features.recipe["model"] == wanted]
        matches = by_model or [features for features in found if features.name == wanted]
    else:
        matches = [features for features in found if features.recipe["model"] == preferred] or found
    if not matches:
        others = f" It has {some(features.recipe['model'] for features in found)}." if found else ""
        lack = f"{wanted} features" if wanted else {"grid": "patches", "objects": "objects"}[kind]
        command = extract_command(store, {flag: wanted or _EXAMPLES[kind]})
        raise CapError(f"{store.path}: the store has no {lack}.{others} Add them with: {command}")
    models = [features.recipe["model"] for features in matches]
    names = models if len(set(models)) == len(models) else [features.name for features in matches]
    require(len(matches) == 1, f"{store.path}: there is a choice of features. Give {flag} one of {some(names, 20)}.")
    return matches[0]


def concepts_of(store: FeatureStore, grid: FeatureSet) -> FeatureSet:
    """The concepts that were fitted on `grid`."""
    for features in sets_of(store, "concepts"):
        if features.recipe["source"] == grid.name:
            return features
    command = extract_command(store, {**_flags(grid), "--concepts": 10})
    raise CapError(f"{store.path}: the store has no concepts fitted on {grid.name}. Add them with: {command}")


def set_with_recipe(store: FeatureStore, recipe: Mapping[str, Any]) -> FeatureSet:
    """The set that was made as a run's features were; otherwise an error with the difference."""
    found = sets_of(store, recipe["kind"])
    if not found:
        return choose_set(store, recipe["kind"], recipe["model"])
    nearest = min(found, key=lambda features: len(differences(recipe, features.recipe)))
    if faults := differences(recipe, nearest.recipe):
        raise CapError(
            f"{store.path}: {nearest.name} was not extracted as the run's features were: {'; '.join(faults)}. "
            "Extract with the run's settings, which `cap info RUN` shows."
        )
    return nearest


def differences(expected: Mapping[str, Any], found: Mapping[str, Any]) -> list[str]:
    keys = [key for key in {**expected, **found} if expected.get(key) != found.get(key)]
    return [f"{key} is {found.get(key)}, not {expected.get(key)}" for key in keys]


def extract_command(store: FeatureStore, flags: Mapping[str, object]) -> str:
    """The command that adds what `flags` ask for to this store, and nothing else."""
    grids = sets_of(store, "grid")
    kept = _flags(grids[0]) if grids and "--backbone" not in flags else {}
    words = " ".join(f"{flag} {value}" for flag, value in {**kept, "--detector": "none", **flags}.items())
    return f"cap extract {store.index.dataset or 'DATASET'} --out {store.path} {words}"


def _flags(grid: FeatureSet) -> dict[str, object]:
    recipe = grid.recipe
    flags = {"--backbone": recipe["model"], "--image-size": recipe.get("size"), "--grid": recipe.get("grid")}
    return {flag: value for flag, value in flags.items() if value}
