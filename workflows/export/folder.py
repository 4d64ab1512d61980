"""`cap export`: one folder that captions with no download and no cache."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...core.console import notice
from ...core.errors import CapError, require
from ...core.files import PARTIAL, write_bytes, write_json, writing
from ...core.store import FeatureStore
from ...core.tables import render
from ...evaluate import Scores
from ...evaluate.runs import evaluate
from ...trained.run import BEST, CONFIG, FITTED, LOG, REFERENCES, Run
from ...vision.recorded_network import load_network


def export(
    folder: Path,
    out: Path,
    *,
    split: str | None = None,
    decoder: str | None = None,
    weights: Path | None = None,
    detector_weights: Path | None = None,
) -> None:
    """The card's scores are on `split`, by default test, or val where test has no captions."""
    run = Run(folder)
    run.decoder_class([decoder] if decoder else [])
    best = run.weights_path()
    empty = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    require(empty, f"{out}: already exists. Remove it, or choose another --out.")
    given, features, licences = {"grid": weights, "objects": detector_weights}, dict(run.config.features), {}
    draft = out.resolve().with_name(out.resolve().name + PARTIAL)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with writing(draft / CONFIG):
            for kind, provenance in run.config.networks.items():
                network = load_network(provenance, weights=given[kind] or run.origin(kind), device=torch.device("cpu"))
                origin = {"grid": "backbone", "objects": "detector"}[kind]
                features[kind] = replace(features[kind], origin=origin)
                network.save(draft / origin)
                licences[origin] = provenance.model, network.licence
            for name in (*FITTED, LOG):
                if (run.folder / name).exists():
                    shutil.copyfile(run.folder / name, draft / name)
            shutil.copyfile(best, draft / BEST)
            name = Path(run.config.store.path).name  # an export is handed on, so it names none of the user's folders
            store = replace(run.config.store, path=name, relative=name)
            write_json(draft / CONFIG, replace(run.config, features=features, parent=None, store=store).to_json())
            write_bytes(draft / "README.md", _card(run, licences, *_measure(run, split, decoder, weights)).encode())
            if out.exists():
                out.rmdir()
            os.replace(draft, out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _measure(
    run: Run, split: str | None, decoder: str | None, weights: Path | None
) -> tuple[dict[str, Any], Scores | None]:
    try:
        store = FeatureStore(run.store_path())
        chosen = split or ("test" if len(store.captioned_rows("test")) else "val")
        return store.describe(), evaluate(
            run.folder, split=chosen, metrics="bleu,rouge,cider", decoder=decoder, weights=weights
        )
    except CapError as error:
        if split:
            raise
        notice(f"The model card gives only the validation score from training. {error}")
        return {}, None


def _card(run: Run, licences: dict[str, tuple[str, str]], data: dict[str, Any], scores: Scores | None) -> str:
    config, name = run.config, run.config.model
    own = f', decoder="FILE.py:{name}"' if config.own_code else ""
    counts = ", ".join(f"{count:,} {split}" for split, count in data.get("splits", {}).items())
    held = f", which holds {data['images']:,} images ({counts}) and {data['captions']:,} captions" if data else ""
    kept, measured = run.log.kept, []
    if kept and kept.val_cider is not None:
        measured.append(f"Validation CIDEr ×100 after {kept.phase} epoch {kept.epoch}: {100 * kept.val_cider:.1f}.")
    if scores:
        table = render([list(scores.scores), [f"{100 * value:.1f}" for value in scores.scores.values()]], "markdown")
        measured += [f"On {scores.images:,} images, ×100:", table, f"Signature: `{scores.signature}`"]
    parts = [[f"`{folder}/`", model, licence] for folder, (model, licence) in licences.items()]
    sections = [
        f"# Image captioner: {name}",
        f"A {name} decoder of {config.parameters:,} parameters and {len(run.tokenizer):,} tokens, trained with "
        "cap. This folder holds all the weights that it needs.",
        f'```python\nfrom cap.infer import Captioner\n\nCaptioner.load("THIS_FOLDER"{own}).caption(["photo.jpg"])\n```',
        "## Data",
        f"Trained on the training split of `{Path(config.store.path).name}`{held}.",
        "## Scores",
        *(measured or ["None: the data had no validation captions."]),
        "## Weights and licences",
        render([["folder", "network", "licence of the published weights"], *parts], "markdown"),
        "The decoder's weights derive from the training captions and photographs, whose terms also apply. "
        f"`{REFERENCES}` holds training captions as token ids; only `--consensus` needs it.",
        "## Limits",
        "The model knows only its training captions' words and habits, stereotypes included. It can name things that "
        "are not in a photograph, most of all in one unlike its training data.",
    ]
    return "\n\n".join(sections) + "\n"
