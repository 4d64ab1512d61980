"""`cap demo`: the whole pipeline on drawn scenes, small enough for a laptop."""

import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...core.errors import require
from ...core.settings import flag
from ...core.store import FeatureStore
from ...evaluate.runs import evaluate
from ...extract import extract
from ...infer.bulk import Bulk, find_targets
from ...infer.pipeline import Pipeline
from ...train import train
from .scenes import draw_scenes

SCENES = {"train": 720, "val": 60, "test": 100}
_EXTRACT = {"backbone": "timm:resnet18.a1_in1k", "image_size": 128, "detector": "detr", "detector_size": 192}
_EXTRACT |= {"objects": 4, "concepts": 4}  # as many as a scene has
_TRAIN = {"width": 128, "dropout": 0.1, "epochs": 8, "scst_epochs": 1}
_MARKER = "made-by-cap-demo"


def demo(out: Path, say: Callable[[str], None] = print) -> float:
    """Returns the share of unseen scenes that were captioned exactly right. Run again, it reuses its features."""
    ours = not out.exists() or (out.is_dir() and (not any(out.iterdir()) or (out / _MARKER).exists()))
    require(ours, f"{out}: holds other files. Choose an empty or new folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()
    scenes, store, run, predictions = out / "scenes", out / "scenes.h5", out / "run", out / "predictions.json"

    def command(*words: object, flags: Mapping[str, Any]) -> None:
        options = [word for name, value in flags.items() for word in (flag(name), value) if word is not True]
        say("\n$ " + shlex.join(map(str, ["cap", *words, *options])))

    say(f"Drawing {sum(SCENES.values())} captioned scenes into {scenes}.")
    draw_scenes(scenes, **SCENES)
    command("extract", scenes, flags=(flags := {"out": store, **_EXTRACT}))
    extract(scenes, **flags)
    command("train", "han", flags=(flags := {"features": store, "out": run, "overwrite": True, **_TRAIN}))
    train("han", **flags)
    command(
        "eval",
        "--run",
        run,
        flags=(flags := {"split": "test", "metrics": "bleu,rouge,cider", "predictions": predictions}),
    )
    scores = evaluate(run, **flags)
    assert scores
    say(", ".join(f"{name} {100 * value:.1f}" for name, value in scores.scores.items()) + " (×100)")

    opened, written = FeatureStore(store), json.loads(predictions.read_bytes())
    rows = opened.rows("test")
    right = sum(result["caption"] in opened.captions(row) for row, result in zip(rows, written, strict=True))
    say(f"{right} of {len(rows)} unseen scenes ({right / len(rows):.0%}) are captioned exactly right.")

    photograph = scenes / opened.index.files[rows[0]]
    command("caption", photograph, flags={"run": run, "explain": out / "attention"})
    for record in Bulk(Pipeline.open(run, {}), find_targets([photograph]), out / "attention").records():
        say(record["caption"])
    say(f"\nWhat the model looked at, word by word: {out / 'attention' / photograph.name}")
    return right / len(rows)
