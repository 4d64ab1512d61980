"""The settings in which runs differ, worded for a table that others will read."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from ..trained.run import Run
from .public_names import public_value

_NOT_COMPARED = ("backbone", "detector", "device")


class SettingValue(NamedTuple):
    identity: Any  # decides whether two runs differ; it may be a hash or a path
    shown: Any


def settings_of(run: Run) -> dict[str, SettingValue]:
    config = run.config
    settings = {"model": _plain(config.model)}
    for kind, provenance in config.networks.items():
        details = [public_value(provenance.model)]
        if provenance.size:
            details.append(f"{provenance.size} pixels")
        if provenance.precision:
            details.append(provenance.precision)
        settings[kind] = SettingValue(provenance.fingerprint(), ", ".join(details))
    trained_on = "training set" if run.trained_images is None else f"{len(run.trained_images):,} training images"
    settings["data"] = SettingValue(config.store.content, trained_on)
    settings["from"] = SettingValue(config.parent, config.parent_name)
    settings |= {name: _plain(value) for name, value in config.options.items()}
    settings |= {name: _plain(value) for name, value in asdict(config.training).items() if name not in _NOT_COMPARED}
    settings["context"] = _plain(",".join(config.training.context) or None)
    return settings


def differences(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Each run's value of every setting on which they disagree. None stands for a setting that a model lacks."""
    by_run = [settings_of(run) for run in runs]
    differing = {}
    for name in dict.fromkeys(name for settings in by_run for name in settings):
        values = [settings.get(name, _plain(None)) for settings in by_run]
        if any(value.identity != values[0].identity for value in values):
            differing[name] = [_tell_apart(value, values) for value in values]
    return differing


def _plain(value: Any) -> SettingValue:
    return SettingValue(value, public_value(str(value)) if isinstance(value, str | Path) else value)


def _tell_apart(value: SettingValue, values: Sequence[SettingValue]) -> Any:
    """Different things of one name, such as the same images with other captions, are numbered."""
    namesakes = list(dict.fromkeys(repr(other.identity) for other in values if other.shown == value.shown))
    if len(namesakes) == 1:
        return value.shown
    return f"{value.shown} (variant {namesakes.index(repr(value.identity)) + 1})"
