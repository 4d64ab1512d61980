"""`cap demo`: the whole pipeline on drawn scenes, small enough for a laptop."""

import json
from collections.abc import Callable
from pathlib import Path

from ...core.errors import require
from ...core.files import writing
from ...core.outputs import output_folder
from ...core.store import FeatureStore
from ...evaluate.runs import references_of
from .scenes import draw_scenes

SCENES = {"train": 720, "val": 60, "test": 100}
# No detector: one that was trained on photos knows no drawn shapes. A scene has four concepts.
EXTRACT_FLAGS = "--backbone timm:resnet18.a1_in1k --image-size 128 --detector none --concepts 4"
TRAIN_FLAGS = "--levels patch,text --width 128 --dropout 0.1 --epochs 8 --scst-epochs 1"
_MARKER = "made-by-cap-demo"


def demo(out: Path, run_command: Callable[[list[str]], None], say: Callable[[str], None], *, overwrite: bool) -> None:
    """`run_command` shows and runs one command of cap's. Run again, the demo reuses its features."""

    def cap(*words: object) -> None:
        run_command([str(word) for word in words])

    _claim_folder(out, overwrite)
    scenes = out / "scenes"
    store_path = out / "scenes.h5"
    run = out / "run"
    predictions = out / "predictions.json"
    replacing = ["--overwrite"] if overwrite else []

    say(f"Drawing {sum(SCENES.values())} captioned scenes into {scenes}.")
    with output_folder(scenes, overwrite) as draft:
        draw_scenes(draft, **SCENES)
    cap("extract", scenes, "--out", store_path, *EXTRACT_FLAGS.split())
    cap("train", "han", "--features", store_path, "--out", run, "--overwrite", *TRAIN_FLAGS.split())
    cap(
        "eval",
        "--run",
        run,
        "--split",
        "test",
        "--metrics",
        "bleu,rouge,cider",
        "--predictions",
        predictions,
        *replacing,
    )

    store = FeatureStore(store_path)
    references = references_of(store, store.rows("test"))
    results = json.loads(predictions.read_bytes())
    right = sum(result["caption"] in references[result["image_id"]] for result in results)
    say(f"{right} of {len(results)} unseen scenes ({right / len(results):.0%}) are captioned exactly right.")

    image = scenes / store.index.files[store.rows("test")[0]]
    cap("caption", image, "--run", run, "--explain", out / "attention", *replacing)
    say(f"\nWhat the model looked at, word by word: {out / 'attention' / image.name}")


def _claim_folder(out: Path, overwrite: bool) -> None:
    """The demo replaces its run, so it takes only a folder that is new, empty or its own."""
    ours = not out.exists() or (out.is_dir() and (not any(out.iterdir()) or (out / _MARKER).exists()))
    require(ours or overwrite, f"{out}: holds other files. Choose a new folder with --out, or give --overwrite.")
    with writing(out / _MARKER):
        (out / _MARKER).touch()
