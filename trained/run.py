"""Reading a run's folder, which has everything that a trained model needs to caption."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..core.errors import CapError, require, require_choice, short_list
from ..core.files import checksum
from ..core.store import FeatureStore
from ..core.store.image_set import ImageSet
from ..models.decoder import Decoder
from ..models.registry import DECODERS, DecoderName, find_decoder, tokenizer_from_json
from ..text.tokenizers import Tokenizer
from . import migration
from .checkpoint import Checkpoint
from .config import RunConfig, require_keys
from .files import (
    BEST,
    CONFIG,
    DRAFT,
    IMAGES,
    LOG,
    REFERENCES,
    RESUME,
    TEACHER_CAPTIONS,
    VOCABULARY,
    WEIGHTS,
    is_run,
    phase_file,
)
from .hub import locate_run
from .log import PHASES, EpochRecord, Log
from .newest import find_store, newest_run_folder
from .teacher_captions import TeacherCaptions
from .tensors import load_tensors


class Run:
    """A run or an export, which may be on the Hub. Opening one changes none of its files and imports nothing."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = locate_run(folder)
        require(is_run(self.folder), f"{folder}: not a run: it has no {CONFIG}. `cap train` makes one.")
        written = self._read_json(CONFIG)
        self.version = migration.version_of(written, self.folder)
        try:
            self.config = RunConfig.from_json(migration.migrate_config(written, self.version, self.folder))
        except (KeyError, TypeError, ValueError, AttributeError, CapError) as error:
            raise CapError(f"{self.folder / CONFIG}: not the configuration of a cap run ({error}).") from error

    @cached_property
    def tokenizer(self) -> Tokenizer:
        try:
            return tokenizer_from_json(self._read_json(VOCABULARY))
        except (KeyError, TypeError) as error:
            raise CapError(f"{self.folder / VOCABULARY}: not a vocabulary. Restore the file.") from error

    @property
    def log(self) -> Log:
        path = self.folder / LOG
        try:
            lines = path.read_text("utf-8").splitlines() if path.exists() else []
            return Log(EpochRecord.from_json(json.loads(line)) for line in lines)
        except (ValueError, TypeError, AttributeError) as error:
            raise CapError(f"{path}: cannot be read ({error}). Restore or remove the file.") from error

    @cached_property
    def trained_images(self) -> ImageSet | None:
        """The images that it, its parents and its teachers trained on, if it records any."""
        if self.config.unrecorded_images and not (self.folder / IMAGES).exists():
            return None
        return ImageSet.from_arrays(self._read_arrays(IMAGES))

    @cached_property
    def teacher_captions(self) -> TeacherCaptions | None:
        """What a student has learned from, beside its store's captions. An export has none."""
        if TEACHER_CAPTIONS not in self.config.checksums:
            return None
        self.check_fitted()
        return TeacherCaptions.from_json(self._read_json(TEACHER_CAPTIONS))

    @property
    def has_references(self) -> bool:
        return (self.folder / REFERENCES).exists()

    def references(self) -> dict[str, np.ndarray]:
        """Training captions, as `Cider.from_arrays` takes them."""
        require(
            self.has_references,
            f"{self.folder}: holds no training captions, which --consensus needs. Leave out --consensus, "
            "or export the run again with `cap export --with-captions`.",
        )
        return self._read_arrays(REFERENCES)

    @property
    def has_model(self) -> bool:
        return (self.folder / BEST).exists()

    def weights_path(self, phase: str | None = None) -> Path:
        if phase:
            require_choice("--phase", phase, PHASES)
            path = self.folder / phase_file(phase)
            remedy = "Leave out --phase."
        else:
            path = self.folder / BEST
            remedy = "Let training finish an epoch, with `cap train --resume` if it was stopped."
        require(path.is_file(), f"{self.folder}: has no {path.name}. {remedy}")
        return path

    def weights(self, phase: str | None = None) -> dict[str, Tensor]:
        """The best of a phase, or of all."""
        return self.read_tensors(self.weights_path(phase).name)[0]

    def checkpoint(self) -> Checkpoint | None:
        if not (self.folder / RESUME).exists():
            return None
        return Checkpoint.from_tensors(*self.read_tensors(RESUME))

    def open_store(self, features: str | Path | None = None) -> FeatureStore:
        """The store `features`, or else the one that the run was trained on, also after both have moved together."""
        if features:
            return FeatureStore(features)
        record = self.config.store
        return find_store(self._home, record.relative, record.path, record.id)

    @property
    def parent_folder(self) -> Path | None:
        return (self._home.resolve() / self.config.parent).resolve() if self.config.parent else None

    @property
    def _home(self) -> Path:
        """The folder that the recorded paths are relative to."""
        return self.folder.parent if self.folder.name == DRAFT else self.folder

    def origin(self, kind: str) -> Path | None:
        """Where the weights of the `grid` or `objects` network are, unless they are the published ones."""
        origin = self.config.features[kind].origin
        return self.folder / origin if origin else None

    def decoder_class(self, own: Sequence[DecoderName] = ()) -> type[Decoder]:
        """A run never imports code: a user's own decoder must be named again, among `own`."""
        name = self.config.model
        if not self.config.own_code:
            require(name in DECODERS, f"{self.folder}: this cap has no model called {name}. Upgrade cap.")
            return DECODERS[name]
        require(own, f"{self.folder}: its decoder is not part of cap. Name it with --decoder FILE.py:{name}.")
        given = list(dict.fromkeys(map(find_decoder, own)))
        matches = [decoder for decoder in given if decoder.__name__ == name]
        given_names = short_list(decoder.__name__ for decoder in given)
        require(matches, f"{self.folder}: was trained with {name}, not {given_names}.")
        require(len(matches) == 1, f"{self.folder}: several given decoders are called {name}. Rename all but one.")
        return matches[0]

    def options(self, decoder: type[Decoder]) -> Any:
        """The decoder's `Options`. A user's own decoder may have gained some since, which take their defaults."""
        recorded = self.config.options
        expected = [name for name in decoder.Options.names() if name in recorded or not self.config.own_code]
        try:
            require_keys(recorded, expected)
            return decoder.Options(**recorded)
        except CapError as error:
            raise CapError(f"{self.folder / CONFIG}: its options do not fit {self.config.model} ({error}).") from error

    def check(self) -> None:
        """Reads every file, and names one that is missing, cut short or altered."""
        self.check_fitted()
        if self.log.kept:
            self.weights_path()
        if not self.config.unrecorded_images:
            self.read_tensors(IMAGES)
        for name in (*WEIGHTS, RESUME, REFERENCES, IMAGES):
            if (self.folder / name).exists():
                self.read_tensors(name)

    def check_fitted(self) -> None:
        for name, expected in self.config.checksums.items():
            path = self.folder / name
            require(path.is_file(), f"{path}: this file of the run is missing. Restore it.")
            require(checksum(path) == expected, f"{path}: was altered: its checksum is wrong. Restore the file.")

    def describe(self) -> dict[str, Any]:
        """What `cap info` shows."""
        config = self.config.to_json()
        log = self.log
        return {
            "model": config["model"],
            "parameters": config["parameters"],
            "vocabulary": len(self.tokenizer),
            "epochs": {phase: max((record.epoch for record in log.of(phase)), default=0) for phase in PHASES},
            "best": {phase: best.to_json() for phase in PHASES if (best := log.best(phase))},
            "features": {kind: record["recipe"] for kind, record in config["features"].items()},
            **{key: config[key] for key in ("options", "training", "store", "machine", "versions")},
        }

    def read_tensors(self, name: str) -> tuple[dict[str, Tensor], Any]:
        """One file's tensors and note."""
        return load_tensors(self.folder / name, needs_checksum=migration.always_has_checksums(self.version))

    def _read_arrays(self, name: str) -> dict[str, np.ndarray]:
        return {key: tensor.numpy() for key, tensor in self.read_tensors(name)[0].items()}

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise CapError(f"{self.folder / name}: cannot be read ({error}). Restore the file.") from error


def open_runs(runs: str | Path | Sequence[str | Path] | None) -> list[Run]:
    """The named runs or, without any, the newest."""
    if not runs:
        return [Run(newest_run_folder())]
    return [Run(runs)] if isinstance(runs, str | Path) else [Run(folder) for folder in runs]
