"""Feeding a caption to its decoder again, word by word, to record what the decoder attends to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from ...core.store.loader import Features
from ...models.fast.session import precision_scope
from ...trained.decoding import Caption, Ensemble
from ...trained.run import Run
from .explanation import Explanation


@torch.no_grad()
def trace(
    ensemble: Ensemble, run: Run, features: Features, captions: Sequence[Caption], objects: Mapping[str, np.ndarray]
) -> list[Explanation]:
    """Explains each image's caption by the ensemble's first member, `run`. `objects` are the detector's arrays."""
    member = ensemble.members[0]
    tokenizer = ensemble.tokenizer
    special = tokenizer.special
    features = member.complete(features)
    longest = max(len(caption.tokens) for caption in captions)
    previous = [
        [special.start, *caption.tokens] + [special.end] * (longest - len(caption.tokens)) for caption in captions
    ]
    steps = []
    with precision_scope(ensemble.device, ensemble.precision):
        memory = replace(member.decoder.encode_images(features), explaining=True)
        state = member.decoder.start(memory)
        for words in torch.tensor(previous, device=ensemble.device).T[:longest]:
            _, state = member.decoder.step(memory, state, words)
            steps.append(dict(memory.shown))
    shown = {name: torch.stack([step[name] for step in steps], dim=1).float().cpu().numpy() for name in steps[0]}

    explanations = []
    for image, caption in enumerate(captions):
        found = Explanation(caption.text, [tokenizer.decode([token]) or "␣" for token in caption.tokens])
        own = {name: values[image, : len(caption.tokens)] for name, values in shown.items()}
        found.patches = own.get("patches")
        found.gate = own.get("gate")
        if "objects" in own and (count := int(objects["count"][image])):
            names = run.config.features["objects"].labels
            found.objects = own["objects"][:, :count]
            found.boxes = objects["boxes"][image, :count]
            found.labels = [names[label] for label in objects["labels"][image, :count]] if names else []
        if "concepts" in own and features.concepts is not None:
            found.concepts = own["concepts"][:, : features.concepts.shape[1]]  # retrieved words follow them
            found.concept_words = member.derived["concepts"].labels(features.concepts[image])
        explanations.append(found)
    return explanations
