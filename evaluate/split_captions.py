"""Captioning a store's split with a run, or with an ensemble of runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.console import notice
from ..core.device import choose_device, device_name
from ..core.errors import CapError, require, short_list
from ..core.ranks import Ranks, join
from ..core.settings import setting
from ..trained.context import refuse_copies
from ..trained.decoding import Caption
from ..trained.loading import RunSettings, load_ensemble
from ..trained.run import Run
from .corpus import ImageId
from .predictions import Prediction, System
from .signature import run_signature
from .split import EvalSplit, select_split
from .statistics import caption_statistics


@dataclass(frozen=True, kw_only=True)
class EvalSettings(RunSettings):
    features: Path | None = setting(None, "A store with the same kind of features. Default: the run's own.")
    images: Path | None = setting(None, "The images' folder, if it moved; for tuned backbones, reports and clipscore.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.images or self.images.exists(), f"{self.images}: no such folder. Give --images the images' folder."
        )


@dataclass(frozen=True)
class SplitCaptions:
    runs: Sequence[Run]
    split: EvalSplit
    settings: EvalSettings
    captions: list[list[Caption]]  # for each of the split's rows, the best first
    ranks: Ranks

    @property
    def texts(self) -> list[str]:
        return [captions[0].text for captions in self.captions]

    @property
    def predictions(self) -> dict[ImageId, str]:
        return dict(zip(self.split.ids, self.texts, strict=True))

    @property
    def signature(self) -> str:
        return run_signature(self.runs, self.split, self.settings)

    def system(self, name: str, ids: Sequence[ImageId]) -> System:
        """`ids` are what the references call the split's images."""
        pairs = zip(ids, self.captions, strict=True)
        return System(name, [Prediction(image, [caption.text for caption in captions]) for image, captions in pairs])

    def results(self) -> list[dict[str, Any]]:
        """In COCO's format."""
        pairs = zip(self.split.ids, self.captions, strict=True)
        return [{"image_id": image, **caption_record(captions)} for image, captions in pairs]

    def statistics(self) -> dict[str, float]:
        """See `caption_statistics`. `copied` is counted against the run's own store, and is absent if that is gone."""
        try:
            store = self.runs[0].open_store()
        except CapError:
            return caption_statistics(self.texts)
        return caption_statistics(self.texts, (text for row in store.rows("train") for text in store.captions(row)))


def caption_record(captions: Sequence[Caption]) -> dict[str, Any]:
    record: dict[str, Any] = {"caption": captions[0].text}
    if len(captions) > 1:
        record["captions"] = [{"caption": caption.text, "score": caption.score} for caption in captions]
    return record


def refuse_unused(runs: Sequence[Run], settings: EvalSettings, *, shows_images: bool) -> None:
    """Refuses a flag that none of the runs has a use for. `shows_images` says that the caller looks at the images."""
    tuned = any(run.config.training.finetune for run in runs)
    require(
        not settings.weights or tuned or any(run.config.pretrained for run in runs),
        "--weights: only vlm and a tuned backbone need their weights to caption a store. Leave it out.",
    )
    require(
        not settings.images or tuned or shows_images,
        "--images: only clipscore and a tuned backbone look at the images. Leave it out.",
    )
    require(
        not settings.decoder or any(run.config.own_code for run in runs),
        "--decoder: is for a run of your own decoder, and cap's own models need none. Leave it out.",
    )


def caption_split(runs: Sequence[Run], split: str | EvalSplit, settings: EvalSettings) -> SplitCaptions:
    """Several runs make an ensemble. A split's name stands for its images that none of them trained on."""
    if isinstance(split, str):
        split = select_split(runs, runs[0].open_store(settings.features), split)
    for run in runs:
        refuse_copies(split.store, split.rows, run.config.training.context)
    device = choose_device(settings.device)
    ranks = join(device)
    ensemble, loaders = load_ensemble(runs, split.store, settings, device, settings.images)
    notice(
        f"Captioning {len(split.rows):,} {split.name} images of {split.store.path} "
        f"with {short_list(run.folder for run in runs)}, on {device_name(device)}."
    )
    for member in ensemble.members:
        if member.context:
            member.context.warn_of_losses(split.store, split.rows)
    return SplitCaptions(runs, split, settings, ensemble.decode_rows(loaders, split.rows, settings, ranks), ranks)
