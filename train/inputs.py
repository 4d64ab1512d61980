"""What a new run takes from its store: the feature sets and the vocabulary."""

import os
from pathlib import Path
from typing import Any

from ..core.console import notice
from ..core.errors import require
from ..core.files import digest
from ..core.store import FeatureStore
from ..core.store.index import FeatureSet
from ..core.store.loader import SOURCES
from ..core.store.selection import choose_set, concepts_of, sets_of
from ..core.text.vocabulary import SPECIAL, Vocabulary, lacks_spaces
from ..models.decoder import Decoder
from ..models.derived.concepts import ConceptPredictor
from .settings import TrainSettings


def choose_sets(
    store: FeatureStore, decoder: type[Decoder], options: Any, settings: TrainSettings
) -> tuple[list[str], dict[str, FeatureSet]]:
    """The fields of `Features` to read, and the set of each kind that they come from."""
    reads = set(decoder.reads(options))
    if "mean" in reads and not sets_of(store, "grid") and not settings.backbone:
        reads = reads - {"mean"} | {"objects", "count"}
    kinds, sets = {SOURCES[name][0] for name in reads}, {}
    if kinds & {"grid", "concepts"}:
        sets["grid"] = choose_set(store, "grid", settings.backbone, preferred=decoder.preferred_backbone)
    if "objects" in kinds:
        sets["objects"] = choose_set(store, "objects", settings.detector)
    if "concepts" in kinds:
        sets["concepts"] = concepts_of(store, sets["grid"])
    if settings.finetune:
        require("grid" in sets, f"--finetune: {store.path} has no backbone to tune. Add one with `cap extract`.")
        require(
            "concepts" not in sets, "--finetune: concepts come from the frozen backbone. Leave text out of --levels."
        )
    return sorted(reads), sets


def describe_sets(sets: dict[str, FeatureSet]) -> dict[str, dict[str, Any]]:
    """The `features` of a run's configuration."""
    described = {kind: {"set": each.name, "recipe": each.recipe, "origin": each.origin} for kind, each in sets.items()}
    if "objects" in sets:
        described["objects"]["labels"] = sets["objects"].names
    if "concepts" in sets:
        described["concepts"]["count"] = sets["concepts"].arrays["concepts"][0][0]
    return described


def describe_store(store: FeatureStore, sets: dict[str, FeatureSet], folder: Path) -> dict[str, str]:
    """The `store` of a run's configuration. `content` changes with anything that training reads."""
    path, index = store.path.resolve(), store.index
    try:
        relative = Path(os.path.relpath(path, folder.resolve())).as_posix()
    except ValueError:  # another drive
        relative = str(path)
    files = {kind: [file.name for file in each.files] for kind, each in sets.items()}
    content = digest([files, index.splits, index.caption_images.tolist(), index.caption_texts])
    return {"path": str(path), "relative": relative, "id": index.id, "content": content}


def predictor_of(store: FeatureStore, sets: dict[str, FeatureSet]) -> ConceptPredictor | None:
    file = sets["concepts"].predictor if "concepts" in sets else None
    return file and ConceptPredictor.load(store.located(file))


def fit_vocabulary(store: FeatureStore, settings: TrainSettings) -> Vocabulary:
    captions = [caption for row in store.captioned_rows("train") for caption in store.captions(row)]
    if settings.tokenizer == "words" and lacks_spaces(captions):
        notice("These captions are in a script without spaces, so each would count as one word. Use --tokenizer chars.")
    vocabulary = Vocabulary.fit(
        captions,
        tokenizer=settings.tokenizer,
        min_count=settings.min_count,
        size=settings.vocab_size,
        sentences=settings.sentences,
    )
    require(
        len(vocabulary) > len(SPECIAL),
        f"{store.path}: no token occurs {settings.min_count} times in the training captions. Lower --min-count.",
    )
    return vocabulary
