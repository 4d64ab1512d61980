"""The fields that a run adds to a score's signature: how it wrote its captions, and what it may have seen."""

import re
from collections.abc import Sequence

from ..core.device import choose_device
from ..models.context_text import column_key
from ..trained.loading import RunSettings
from ..trained.run import Run
from .public_names import public_value
from .split import EvalSplit

COCO_NOTE = (
    "The detector was trained on COCO's train2017, which holds most of the scored images (88% of Karpathy's test "
    "split), so the scores are optimistic."
)
_COCO_CLASSES = {"frisbee", "teddy bear", "toothbrush"}
_COCO_NAME = re.compile(r"(COCO_(train|val)2014_)?000000\d{6}\.jpg")
_NOT_IN_TRAIN2017 = {"val2017", "test2017", "unlabeled2017"}


def run_signature(runs: Sequence[Run], split: EvalSplit, settings: RunSettings) -> str:
    rewards = sorted({_reward_of(run, settings.phase) for run in runs})
    split_name = f"karpathy-{split.name}" if split.store.index.karpathy else split.name
    fields = [settings.signature(), f"split:{split_name}", f"reward:{'/'.join(rewards)}"]
    if columns := dict.fromkeys(name for run in runs for name in run.config.training.context):
        fields.append(f"context:{','.join(map(column_key, columns))}")
    if detector_saw_images(runs, split):
        fields.append("detector:saw-coco")
    if settings.precision_for(runs, choose_device(settings.device)) == "int8":
        fields.append("precision:int8")
    if len(runs) > 1:
        fields.append(f"ensemble:{len(runs)}")
    return "|".join(fields)


def detector_saw_images(runs: Sequence[Run], split: EvalSplit) -> bool:
    """Whether a run reads a detector of COCO's classes, and the split has images that COCO trains detectors on."""
    detectors = [run.config.features["objects"] for run in runs if "objects" in run.config.features]
    if not any(set(detector.labels) >= _COCO_CLASSES for detector in detectors):
        return False
    paths = (split.store.image_path(row) for row in split.rows)
    return any(_COCO_NAME.fullmatch(path.name) and _NOT_IN_TRAIN2017.isdisjoint(path.parts) for path in paths)


def _reward_of(run: Run, phase: str | None) -> str:
    """What self-critical training, if any, lies behind the weights."""
    kept = run.log.kept
    training = run.config.training
    if (phase or (kept and kept.phase)) != "scst":
        return "none"
    if training.reward == "cider":
        return "cider-d+end"
    return training.reward.replace(" ", "").replace("clipscore", f"clipscore[{public_value(training.clip_model)}]")
