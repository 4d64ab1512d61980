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
from ...evaluate import Scores
from ...evaluate.runs import evaluate
from ...trained.run import BEST, CONFIG, FITTED, LOG, Run
from ...vision.recorded_network import load_network
from ..templates import fill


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
            data, scores = _measure(run, split, decoder, weights)
            card = fill("export/card.md", run=run, store=name, data=data, scores=scores, licences=licences)
            write_bytes(draft / "README.md", card)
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
