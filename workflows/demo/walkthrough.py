"""`cap demo`: the whole pipeline on drawn scenes, small enough for a laptop."""

import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...core.errors import require
from ...core.files import writing
from ...core.outputs import output_folder
from ...core.settings import flag
from ...core.store import FeatureStore
from ...evaluate.runs import evaluate
from ...extract import extract
from ...infer.bulk import Bulk
from ...infer.pipeline import Pipeline
from ...infer.targets import find_targets
from ...train import train
from .scenes import draw_scenes

SCENES = {"train": 720, "val": 60, "test": 100}
# No detector: one that was trained on photographs knows no drawn shapes. A scene has four concepts.
_EXTRACT = {"backbone": "timm:resnet18.a1_in1k", "image_size": 128, "detector": "none", "concepts": 4}
_TRAIN = {"levels": "patch,text", "width": 128, "dropout": 0.1, "epochs": 8, "scst_epochs": 1}
_MARKER = "made-by-cap-demo"


def demo(out: Path, say: Callable[[str], None] = print, overwrite: bool = False) -> float:
    """Returns the share of unseen scenes that were captioned exactly right. Run again, it reuses its features."""
    ours = not out.exists() or (out.is_dir() and (not any(out.iterdir()) or (out / _MARKER).exists()))
    require(ours or overwrite, f"{out}: holds other files. Choose a new folder with --out, or give --overwrite.")
    with writing(out / _MARKER):
        (out / _MARKER).touch()
    scenes, store, run, predictions = out / "scenes", out / "scenes.h5", out / "run", out / "predictions.json"

    def command(*words: object, flags: Mapping[str, Any]) -> None:
        options = [word for name, value in flags.items() for word in (flag(name), value) if word is not True]
        say("\n$ " + shlex.join(map(str, ["cap", *words, *options])))

    say(f"Drawing {sum(SCENES.values())} captioned scenes into {scenes}.")
    with output_folder(scenes, overwrite) as draft:
        draw_scenes(draft, **SCENES)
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
    scores = evaluate(run, overwrite=overwrite, **flags)
    assert scores
    say(", ".join(f"{name} {100 * value:.1f}" for name, value in scores.scores.items()) + " (×100)")

    opened, written = FeatureStore(store), json.loads(predictions.read_bytes())
    rows = opened.rows("test")
    right = sum(result["caption"] in opened.captions(row) for row, result in zip(rows, written, strict=True))
    say(f"{right} of {len(rows)} unseen scenes ({right / len(rows):.0%}) are captioned exactly right.")

    photograph = scenes / opened.index.files[rows[0]]
    command("caption", photograph, flags={"run": run, "explain": out / "attention"})
    bulk = Bulk(Pipeline.open(run, {}), find_targets([photograph]), explain=out / "attention", overwrite=overwrite)
    for _, record in bulk.records():
        say(record["caption"])
    say(f"\nWhat the model looked at, word by word: {out / 'attention' / photograph.name}")
    return right / len(rows)
