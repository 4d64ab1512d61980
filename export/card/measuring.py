"""A card's scores, which are those of what the export ships, on images that the run never trained on."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...core.console import Progress, notice, warn
from ...core.errors import CapError, require
from ...core.ranks import Ranks
from ...dataset.packed import image_exists
from ...evaluate import Scores
from ...evaluate.baselines import judge_captions
from ...evaluate.runs import EvalSettings, SplitCaptions, caption_split, score_split
from ...evaluate.split import EvalSplit, select_split
from ...trained.context import refuse_copies, require_columns, store_contexts
from ...trained.decoding import Caption
from ...trained.held_out import training_images
from ...vision.images import load_image
from ..privacy import normalise
from ..source import Export

# A shipped program starts from the pixels and takes one image at a time, which on a CPU can mean a minute for each.
_MOST_IMAGES = 200
_FEWEST_IMAGES = 10
_SECONDS = 180  # after which the images so far must do, unless --split asked for the scores
_METRICS = ["bleu", "rouge", "cider"]


class Program(Protocol):
    @property
    def caption(self) -> Callable[..., str]:
        """Takes an image and, only if the run reads any, its `context`."""
        ...


@dataclass(frozen=True)
class Measurement:
    split: str
    scores: Scores
    repeated: float | None  # the share of the captions that are a training caption, if those are at hand
    doubt: str  # why the run may have trained on some of the images after all
    split_sizes: dict[str, int]


def measure_run(export: Export) -> Measurement | None:
    """What `cap eval` gives, from the store's features."""
    return _measure(export, lambda split: caption_split([export.run], split, _eval_settings(export)))


def measure_program(
    export: Export, load: Callable[[], Program], *, precision: str, **decoding: Any
) -> Measurement | None:
    """Runs the export's own program on the images. `decoding` says where it differs from the run's search."""

    def caption(split: EvalSplit) -> SplitCaptions:
        rows = split.rows[np.isin(split.rows, split.store.captioned_rows(split.name))]
        sample = np.random.default_rng(0).permutation(rows)[:_MOST_IMAGES]
        paths = [split.store.image_path(row, export.settings.images) for row in sample]
        for path in paths:
            require(image_exists(path), f"{path}: is no longer there. Name the images' folder with --images.")
        columns = export.run.config.training.context
        require_columns(split.store, columns)
        refuse_copies(split.store, rows, columns)
        contexts = store_contexts(split.store, sample, columns)
        texts = _run_program(load(), paths, contexts, split.name, limit_time=not export.settings.split)
        order = np.argsort(sample[: len(texts)])
        captions = [[Caption(texts[place], 0.0, [])] for place in order]
        settings = replace(_eval_settings(export), **decoding)
        return SplitCaptions([export.run], replace(split, rows=sample[order]), settings, captions, Ranks())

    measured = _measure(export, caption)
    if measured:
        measured.scores.signature += f"|format:{export.settings.format}|precision:{precision}"
    return measured


def _run_program(
    program: Program, paths: list[Path], contexts: list[dict[str, str]], split: str, *, limit_time: bool
) -> list[str]:
    """The captions of the first images, or of all."""
    notice(f"Scoring the export's own program on {len(paths):,} {split} images.")
    deadline = time.monotonic() + _SECONDS
    texts: list[str] = []
    with Progress("captioning", len(paths)) as progress:
        for path, context in zip(paths, contexts, strict=True):
            if limit_time and len(texts) >= _FEWEST_IMAGES and time.monotonic() > deadline:
                notice(f"The card scores {len(texts)} images, to save time. With --split {split} it scores them all.")
                break
            image = load_image(path)
            texts.append(program.caption(image, context) if context else program.caption(image))
            progress.advance()
    return texts


def _measure(export: Export, caption: Callable[[EvalSplit], SplitCaptions]) -> Measurement | None:
    """An export does not need its store, so a failure is an error only if a flag asked for the scores."""
    settings = export.settings
    try:
        store = export.run.open_store(settings.features)
        split = select_split([export.run], store, settings.split or "val")
        require(split.name != "train", f"--split {settings.split}: holds training images. Give val or test.")
        require(
            len(store.captioned_rows(split.name)),
            f"{store.path}: its {split.name} images have no captions. Name another split with --split.",
        )
        captions = caption(split)
    except CapError as error:
        if settings.split or settings.features or settings.images:
            raise
        warn(f"The model card has no scores. {error}")
        return None
    scores = score_split(captions, _METRICS)
    scores.signature = _without_own_reward(scores.signature)
    with suppress(CapError):  # a program needs only the images, so the store's shards may be gone
        scores.verdict = judge_captions(store, captions.split.rows, captions.texts, export.run.config.training.context)
    return Measurement(
        split=split.name,
        scores=scores,
        repeated=_repeated_share(captions.texts, export.training_captions),
        doubt=training_images(export.run, store).gap,
        split_sizes=store.describe()["splits"],
    )


def _eval_settings(export: Export) -> EvalSettings:
    places = {name: getattr(export.settings, name) for name in ("features", "images", "decoder", "weights")}
    return EvalSettings.for_run(export.run.config.training, places)


def _without_own_reward(signature: str) -> str:
    """The name of a reward's file or model is the owner's."""
    return re.sub(r"\|reward:[^|]*(\.py:|\[)[^|]*", "|reward:custom", signature)


def _repeated_share(captions: list[str], training: list[str] | None) -> float | None:
    if training is None:
        return None
    written = [normalise(caption) for caption in captions]
    repeated = set(written).intersection(map(normalise, training))
    return sum(caption in repeated for caption in written) / len(written)
