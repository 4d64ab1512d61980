"""A run's folder: everything that a trained model needs to caption. `docs/formats.md` describes its files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ..core.errors import CapError, require, require_choice
from ..core.files import write_bytes
from ..core.store.loader import Features
from ..core.text.vocabulary import END, Vocabulary
from ..models.decoder import Decoder, Shapes
from ..models.derived.concepts import ConceptPredictor
from ..models.registry import DECODERS, DecoderName, find_decoder

FORMAT_VERSION = 1
PHASES = ("xe", "scst")
CONFIG, VOCABULARY, CONCEPTS, LOG = "config.json", "vocabulary.json", "concepts.safetensors", "log.jsonl"
BEST, LAST, REFERENCES = "model.safetensors", "last.safetensors", "references.safetensors"
_CONFIG_KEYS = {"model", "own_code", "options", "training", "reads", "features", "store", "machine", "parameters"}


def phase_file(phase: str) -> str:
    return f"{phase}.safetensors"


def save_tensors(path: Path, tensors: Mapping[str, Tensor], note: Any = None) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(copies, {"note": json.dumps(note)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the note that `save_tensors` wrote."""
    try:
        content = path.read_bytes()  # not mapped: training may replace the file meanwhile
        tensors = safetensors.torch.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return tensors, json.loads(header.get("__metadata__", {}).get("note", "null"))
    except (OSError, safetensors.SafetensorError, ValueError) as error:
        raise CapError(f"{path}: cannot be read ({error}). Restore the file, or train again.") from error


def shapes_of(
    vocabulary: Vocabulary, features: Mapping[str, Mapping[str, Any]], predictor: ConceptPredictor | None
) -> Shapes:
    """`features` is the part of a run's configuration with that name."""
    grid, objects = (features[kind]["recipe"] if kind in features else {} for kind in ("grid", "objects"))
    shapes = Shapes(
        vocabulary=len(vocabulary),
        cells=grid.get("cells", 0),
        channels=grid.get("channels", 0),
        object_channels=objects.get("channels", 0),
    )
    if predictor is None:
        return shapes
    spelled = [vocabulary.encode(word) for word in predictor.words]
    longest = max(1, *map(len, spelled))
    tokens = torch.tensor([ids + [END] * (longest - len(ids)) for ids in spelled])
    return replace(shapes, concept_tokens=tokens, concept_embeddings=predictor.embeddings.half().float().cpu())


class Run:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        require((self.folder / CONFIG).is_file(), f"{folder}: not a run: it has no {CONFIG}. `cap train` makes one.")
        self.config: dict[str, Any] = self._json(CONFIG)
        version = self.config.get("format_version", FORMAT_VERSION)
        require(
            version == FORMAT_VERSION,
            f"{folder}: the run has format version {version}, and this cap reads {FORMAT_VERSION}. Upgrade cap.",
        )
        require(self.config.keys() >= _CONFIG_KEYS, f"{self.folder / CONFIG}: not the configuration of a cap run.")

    @classmethod
    def newest(cls, folder: Path = Path("runs")) -> "Run":
        """The run under `folder` that was trained last."""
        found = [path.parent for pattern in ("*/", "*/*/") for path in folder.glob(pattern + BEST)]
        require(found, f"{folder}: holds no trained run. Train one with `cap train`, or name one with --run.")
        return cls(max(found, key=lambda run: max(file.stat().st_mtime_ns for file in run.glob("*.safetensors"))))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        try:
            return Vocabulary.from_json(self._json(VOCABULARY))
        except (KeyError, TypeError) as error:
            raise CapError(f"{self.folder / VOCABULARY}: not a vocabulary. Restore the file.") from error

    @cached_property
    def predictor(self) -> ConceptPredictor | None:
        return ConceptPredictor.load(self.folder / CONCEPTS) if "concepts" in self.config["features"] else None

    @property
    def recipes(self) -> dict[str, dict[str, Any]]:
        """Those of the run's `grid` and `objects`."""
        return {kind: each["recipe"] for kind, each in self.config["features"].items() if kind != "concepts"}

    @property
    def fields(self) -> set[str]:
        """The fields of `Features` that the trained model needs. It predicts its concepts itself, from `mean`."""
        return {"mean" if name == "concepts" else name for name in self.config["reads"]}

    @property
    def tuned(self) -> bool:
        """Whether the backbone was trained too."""
        return self.config["training"]["finetune"]

    @property
    def log(self) -> list[dict[str, Any]]:
        path = self.folder / LOG
        try:
            return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []
        except ValueError as error:
            raise CapError(f"{path}: cannot be read ({error}). Restore or remove the file.") from error

    def references(self) -> dict[str, Any]:
        """Training captions, as `Cider.from_arrays` takes them."""
        return {name: tensor.numpy() for name, tensor in load_tensors(self.folder / REFERENCES)[0].items()}

    def store_path(self) -> Path:
        """The store that the run was trained on, also after both have been moved together."""
        store = self.config["store"]
        found = [path for path in (self.folder.resolve() / store["relative"], Path(store["path"])) if path.is_file()]
        require(found, f"{self.folder}: its store, {store['path']}, is no longer there. Name one with --features.")
        return found[0].resolve()

    def origin(self, kind: str) -> Path | None:
        """Where the weights of the `grid` or `objects` network are, unless they are the published ones."""
        origin = self.config["features"][kind]["origin"]
        return origin and self.folder / origin  # an export's is relative

    def weights_path(self, phase: str | None = None) -> Path:
        if phase:
            require_choice("--phase", phase, PHASES)
        path = self.folder / (phase_file(phase) if phase else BEST)
        remedy = "Leave out --phase." if phase else "Let training finish an epoch, with --resume if it was stopped."
        require(path.is_file(), f"{self.folder}: has no {path.name}. {remedy}")
        return path

    def decoder_class(self, own: DecoderName | None = None) -> type[Decoder]:
        """A run never imports code: a user's own decoder must be named again, as `own`."""
        name = self.config["model"]
        if not self.config["own_code"]:
            require(name in DECODERS, f"{self.folder}: this cap has no model called {name}. Upgrade cap.")
            return DECODERS[name]
        if own is None:
            raise CapError(f"{self.folder}: its decoder is not part of cap. Name it with --decoder FILE.py:{name}.")
        found = find_decoder(own)
        require(found.__name__ == name, f"{self.folder}: was trained with {name}, not {found.__name__}.")
        return found

    def load(
        self,
        device: torch.device,
        *,
        phase: str | None = None,
        own: DecoderName | None = None,
        backbone: nn.Module | None = None,
    ) -> "Trained":
        """`backbone` receives the tuned weights of a run that has them."""
        kind, path = self.decoder_class(own), self.weights_path(phase)
        shapes = shapes_of(self.vocabulary, self.config["features"], self.predictor)
        decoder = kind(shapes, kind.Options.pick(self.config["options"]))
        decoder.backbone = backbone
        try:
            decoder.load_state_dict(load_tensors(path)[0])
        except RuntimeError as error:
            raise CapError(f"{path}: does not fit the model that {CONFIG} describes. {error}") from error
        count = self.config["features"].get("concepts", {}).get("count", 0)
        return Trained(decoder.to(device).eval(), self.predictor and self.predictor.to(device), count)

    def check(self) -> None:
        """Reads every file of weights."""
        for path in {self.weights_path(), *self.folder.glob("*.safetensors")}:
            load_tensors(path)

    def describe(self) -> dict[str, Any]:
        """What `cap info` shows."""
        config, log = self.config, self.log
        return {
            "model": config["model"],
            "parameters": config["parameters"],
            "vocabulary": len(self.vocabulary),
            "epochs": {phase: sum(record["phase"] == phase for record in log) for phase in PHASES},
            "best": {record["phase"]: record for record in log if record["best"]},
            "features": {kind: each["recipe"] for kind, each in config["features"].items()},
            **{key: config[key] for key in ("options", "training", "store", "machine", "versions")},
        }

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise CapError(f"{self.folder / name}: cannot be read ({error}). Restore the file.") from error


@dataclass(frozen=True)
class Trained:
    """A decoder with the concept predictor that it was trained with."""

    decoder: Decoder
    predictor: ConceptPredictor | None = None
    concepts: int = 0

    def complete(self, features: Features) -> Features:
        """Adds the concepts. A store's own may have been refitted since the run, or never fitted."""
        if self.predictor is None or features.mean is None:
            return features
        return replace(features, concepts=self.predictor.top(features.mean, self.concepts)[1])
