"""A run's folder: everything that a trained model needs to caption. `docs/formats.md` describes its files."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.errors import CapError, require, require_choice, short_list
from ..core.files import checksum
from ..models.decoder import Decoder
from ..models.derived import DERIVED
from ..models.registry import DECODERS, DecoderName, find_decoder
from ..text.tokenizers import Tokenizer, tokenizer_from_json
from .config import FORMAT_VERSION, RunConfig
from .log import PHASES, EpochRecord, Log
from .tensors import load_tensors

CONFIG, VOCABULARY, LOG = "config.json", "vocabulary.json", "log.jsonl"
BEST, LAST, REFERENCES = "model.safetensors", "last.safetensors", "references.safetensors"


def phase_file(phase: str) -> str:
    return f"{phase}.safetensors"


def derived_file(name: str) -> str:
    return f"{name}.safetensors"


FITTED = (VOCABULARY, REFERENCES, *map(derived_file, DERIVED))  # on the training split, before any step


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        require((self.folder / CONFIG).is_file(), f"{folder}: not a run: it has no {CONFIG}. `cap train` makes one.")
        written = self._json(CONFIG)
        version = written.get("format_version", FORMAT_VERSION)
        require(
            version == FORMAT_VERSION,
            f"{folder}: the run has format version {version}, and this cap reads {FORMAT_VERSION}. Upgrade cap.",
        )
        try:
            self.config = RunConfig.from_json(written)
        except (KeyError, TypeError, AttributeError, CapError) as error:
            raise CapError(f"{self.folder / CONFIG}: not the configuration of a cap run ({error}).") from error

    @cached_property
    def tokenizer(self) -> Tokenizer:
        try:
            return tokenizer_from_json(self._json(VOCABULARY))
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

    def references(self) -> dict[str, Any]:
        """Training captions, as `Cider.from_arrays` takes them."""
        return {name: tensor.numpy() for name, tensor in load_tensors(self.folder / REFERENCES)[0].items()}

    def store_path(self) -> Path:
        """The store that the run was trained on, also after both have been moved together."""
        store = self.config.store
        found = [path for path in (self.folder.resolve() / store.relative, Path(store.path)) if path.is_file()]
        require(found, f"{self.folder}: its store, {store.path}, is no longer there. Name one with --features.")
        return found[0].resolve()

    def origin(self, kind: str) -> Path | None:
        """Where the weights of the `grid` or `objects` network are, unless they are the published ones."""
        origin = self.config.features[kind].origin
        return self.folder / origin if origin else None

    def weights_path(self, phase: str | None = None) -> Path:
        if phase:
            require_choice("--phase", phase, PHASES)
        path = self.folder / (phase_file(phase) if phase else BEST)
        remedy = (
            "Leave out --phase."
            if phase
            else "Let training finish an epoch, with `cap train --resume` if it was stopped."
        )
        require(path.is_file(), f"{self.folder}: has no {path.name}. {remedy}")
        return path

    def decoder_class(self, own: Sequence[DecoderName] = ()) -> type[Decoder]:
        """A run never imports code: a user's own decoder must be named again, among `own`."""
        name = self.config.model
        if not self.config.own_code:
            require(name in DECODERS, f"{self.folder}: this cap has no model called {name}. Upgrade cap.")
            return DECODERS[name]
        require(own, f"{self.folder}: its decoder is not part of cap. Name it with --decoder FILE.py:{name}.")
        given = list(dict.fromkeys(map(find_decoder, own)))
        found = [each for each in given if each.__name__ == name]
        require(found, f"{self.folder}: was trained with {name}, not {short_list(each.__name__ for each in given)}.")
        require(len(found) == 1, f"{self.folder}: several of the given decoders are called {name}. Rename all but one.")
        return found[0]

    def check(self) -> None:
        """Reads every file of weights, and names one that is missing, cut short or altered."""
        self.check_fitted()
        if self.log.kept:
            self.weights_path()
        for path in sorted(self.folder.glob("*.safetensors")):
            load_tensors(path)

    def check_fitted(self) -> None:
        for name, expected in self.config.checksums.items():
            path = self.folder / name
            require(path.is_file(), f"{path}: this file of the run is missing. Restore it.")
            require(checksum(path) == expected, f"{path}: was altered: its checksum is wrong. Restore the file.")

    def describe(self) -> dict[str, Any]:
        """What `cap info` shows."""
        config, log = self.config.to_json(), self.log
        return {
            "model": config["model"],
            "parameters": config["parameters"],
            "vocabulary": len(self.tokenizer),
            "epochs": {phase: max((record.epoch for record in log.of(phase)), default=0) for phase in PHASES},
            "best": {phase: best.to_json() for phase in PHASES if (best := log.best(phase))},
            "features": {kind: each["recipe"] for kind, each in config["features"].items()},
            **{key: config[key] for key in ("options", "training", "store", "machine", "versions")},
        }

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise CapError(f"{self.folder / name}: cannot be read ({error}). Restore the file.") from error


def open_runs(runs: str | Path | Sequence[str | Path] | None) -> list[Run]:
    """The named runs or, without any, the one under `runs/` that was trained last."""
    if runs:
        return [Run(runs)] if isinstance(runs, str | Path) else [Run(folder) for folder in runs]
    found = [path.parent for pattern in ("*/", "*/*/") for path in Path("runs").glob(pattern + BEST)]
    require(found, "runs: holds no trained run. Train one with `cap train`, or name one with --run.")
    return [Run(max(found, key=lambda run: max(file.stat().st_mtime_ns for file in run.glob("*.safetensors"))))]
