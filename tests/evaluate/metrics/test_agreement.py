"""Agreement with the ratings of Flickr8k-Expert (Hodosh et al., 2013). `pytest -s` prints the figures."""

from collections import defaultdict

import numpy as np
import pytest

from cap.evaluate.corpus import Image, MetricSettings, ReferenceSet
from cap.evaluate.metrics import load_metric

PUBLISHED = {"cider": 0.439, "meteor": 0.418}  # by aimagelab/pacscore


def tau_c(values, ratings):
    """Kendall's tau-c, with each of a pair's three ratings as a row of its own."""
    values, ratings = np.repeat(values, 3), np.ravel(ratings)
    balance = 0  # concordant less discordant pairs of rows
    for rating in np.unique(ratings):
        lower, own = np.sort(values[ratings < rating]), values[ratings == rating]
        balance += (np.searchsorted(lower, own, "left") + np.searchsorted(lower, own, "right") - len(lower)).sum()
    levels = len(np.unique(ratings))
    return 2 * balance / (len(values) ** 2 * (levels - 1) / levels)


@pytest.fixture(scope="module")
def rated(real_data):
    """The images, captions and ratings of the pairs whose caption is not one of the image's own references."""
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text("utf-8").splitlines()
    captions, references = dict(line.split("\t") for line in lines), defaultdict(list)
    for key, caption in captions.items():
        references[key.partition("#")[0]].append(caption)
    rows = [line.split() for line in (real_data / "flickr8k-more/ExpertAnnotations.txt").read_text().splitlines()]
    pairs = [
        (Image(file, file, references[file]), captions[key], list(map(int, ratings)))
        for file, key, *ratings in rows
        if captions[key] not in references[file]
    ]
    assert len(pairs) == 5664
    return tuple(zip(*pairs, strict=True))


@pytest.mark.parametrize("name", ["cider", pytest.param("meteor", marks=pytest.mark.slow)])
def test_published_agreement_is_reproduced(rated, name):
    images, captions, ratings = rated
    tau = tau_c(load_metric(name)(ReferenceSet(images)).reward(captions, range(len(images))), ratings)
    print(f"{name}: {tau:.4f}")
    assert tau == pytest.approx(PUBLISHED[name], abs=0.005)


@pytest.mark.slow
def test_siglip_2_agrees_better_than_the_text_metrics(rated, real_data):
    images, captions, ratings = rated
    files = sorted({image.file for image in images})
    settings = MetricSettings(images=real_data / "flickr8k/images", clip_model="google/siglip2-base-patch16-224")
    metric = load_metric("clipscore")(ReferenceSet([Image(file, file, []) for file in files], settings=settings))
    tau = tau_c(metric.reward(captions, [files.index(image.file) for image in images]), ratings)
    print(f"clipscore with SigLIP 2: {tau:.4f}")
    assert tau > max(PUBLISHED.values()) + 0.005
