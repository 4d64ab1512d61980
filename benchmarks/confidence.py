"""How well `--confidence` ranks a run's validation captions by their CIDEr, beside other ways to rank them.

python benchmarks/confidence.py RUN
"""

import argparse

import numpy as np
from scipy.stats import spearmanr

from cap.cli.process import tune_process
from cap.core.store.loader import Loader
from cap.evaluate import score
from cap.evaluate.runs import references_of
from cap.infer import confidence
from cap.infer.pipeline import Pipeline
from cap.text.cider import Cider
from cap.trained.decoding import Caption


def cider_against_samples(caption: Caption, samples: list[Caption], idf: Cider, end: int) -> float:
    """The agreement that training captions make possible: CIDEr-D, with the samples as references."""
    scorer = idf.against([[[*sample.tokens, end] for sample in samples]])
    tokens = np.array([[*caption.tokens, end]])
    return float(scorer.score(tokens, np.array([tokens.size]), np.zeros(1, int))[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    arguments = parser.parse_args()
    tune_process()
    pipeline = Pipeline.open(arguments.run, {"device": "cpu"}, reuse_features=True)
    ensemble = pipeline.ensemble
    max_words = pipeline.settings.max_words
    (run,) = pipeline.runs
    store = run.open_store()
    rows = store.captioned_rows("val")
    sets = {kind: store.set_with(provenance) for kind, provenance in run.config.networks.items()}
    loader = Loader(store, sets, run.config.fields, pipeline.device)
    training_idf = Cider.from_arrays(**run.references(), end=run.tokenizer.special.end)

    texts = []
    rankings: dict[str, list[float]] = {"--confidence": [], "with the training captions' IDF": [], "search score": []}
    for batch in loader.batches(np.array_split(rows, len(rows) // 50 + 1)):
        for row, (caption,) in enumerate(ensemble.decode([batch], pipeline.settings)):
            image = [batch.select(slice(row, row + 1))]
            texts.append(caption.text)
            rankings["--confidence"] += confidence.confidences(ensemble, image, [caption], max_words)
            probability = np.exp(confidence.mean_log_probs(ensemble, image, [caption])[0])
            samples = confidence.draw_samples(ensemble, image, max_words)
            agreement = cider_against_samples(caption, samples, training_idf, run.tokenizer.special.end)
            rankings["with the training captions' IDF"].append(probability**2 * agreement)
            rankings["search score"].append(caption.score)

    references = references_of(store, rows)
    per_image = score(dict(zip(references, texts, strict=True)), references, metrics="cider").per_image["CIDEr"]
    ciders = [per_image[image] for image in references]
    print(f"Spearman correlation with CIDEr on {len(rows):,} validation images")
    for name, values in rankings.items():
        print(f"  {name}: {spearmanr(values, ciders)[0]:.3f}")


if __name__ == "__main__":
    main()
