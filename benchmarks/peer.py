"""The peer's side: ruotianluo/ImageCaptioning.pytorch with ruotianluo/cider, called as its own scripts call them."""

import collections
import itertools
import os
import pickle
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import workload as w
from workload import Work, Workload


def set_up(checkouts: Path, load: Workload) -> None:
    sys.dont_write_bytecode = True
    sys.path += [str(checkouts / "ImageCaptioning.pytorch"), str(checkouts / "cider")]
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115  (it prints every reward)
    # Its reward reads the document frequencies from data/<name>.p in the working directory.
    frequencies: dict[tuple[str, ...], float] = collections.defaultdict(float)
    for image in load.captions:
        ended = [[*map(str, caption), "0"] for caption in image]
        for gram in {tuple(c[at : at + n]) for c in ended for n in range(1, 5) for at in range(len(c) - n + 1)}:
            frequencies[gram] += 1
    (load.folder / "data").mkdir()
    (load.folder / "data/words.p").write_bytes(
        pickle.dumps({"document_frequency": frequencies, "ref_len": len(load.captions)})
    )
    os.chdir(load.folder)
    import pyciderevalcap.ciderD.ciderD  # noqa: F401  (the next import would hide why this one fails)
    from captioning.utils import rewards

    rewards.init_scorer("words")


def _options() -> Namespace:
    from captioning.utils.opts import parse_opt

    sys.argv = ["train.py", "--caption_model", "updown", "--train_sample_n", str(w.SAMPLES)]
    options = parse_opt()
    assert (options.rnn_size, options.att_hid_size, options.drop_prob_lm) == (w.WIDTH, w.WIDTH, w.DROPOUT)
    options.vocab_size = w.WORDS - 1
    options.seq_length = w.MAX_WORDS
    options.max_length = w.MAX_WORDS
    options.vocab = {str(number): w.word(number) for number in range(1, w.WORDS)}
    return options


def _model(load: Workload, *, never_end: bool) -> Any:
    from captioning.models.AttModel import UpDownModel

    model = UpDownModel(_options()).to(load.device)
    if never_end:
        model.logit.bias.data[0] = -1e4
    return model


def _labels(captions: list[list[int]]) -> np.ndarray:
    return np.array([caption + [0] * (w.MAX_WORDS - len(caption)) for caption in captions])


def _training(load: Workload, batch: int, *, self_critical: bool = False, precision: str = "fp32") -> Work:
    """The step of tools/train.py, with the features already in memory."""
    from captioning.modules.loss_wrapper import LossWrapper
    from captioning.utils.misc import build_optimizer

    model = _model(load, never_end=self_critical)
    options = _options()
    device = torch.device(load.device)
    wrapped = LossWrapper(model, options).train()
    optimiser = build_optimizer(model.parameters(), options)
    grids = torch.from_numpy(w.random_grids(batch)).float()
    means = grids.mean(dim=1)
    starts = itertools.cycle(range(0, w.TRAINING_IMAGES, batch))
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)

    def work() -> int:
        steps = 1 if device.type == "cpu" else 5
        for start in itertools.islice(starts, steps):
            references = [_labels(image) for image in load.captions[start : start + batch]]
            labels = torch.from_numpy(np.pad(np.stack(references), ((0, 0), (0, 0), (1, 1))))
            masks = (torch.arange(labels.shape[2]) < (labels > 0).sum(dim=2, keepdim=True) + 2).float()
            inputs = [tensor.to(device) for tensor in (means, grids, labels, masks)]
            optimiser.zero_grad()
            with torch.autocast(device.type, dtype, enabled=dtype is not None):
                loss = wrapped(*inputs, None, references, torch.arange(batch), self_critical, False, False)[
                    "loss"
                ].mean()
            loss.backward()
            torch.nn.utils.clip_grad_value_(model.parameters(), options.grad_clip_value)
            optimiser.step()
            loss.item()
        return steps * batch

    return work


def train(load: Workload, batch: int) -> Work:
    return _training(load, batch)


def train_same_precision(load: Workload, batch: int) -> Work:
    return _training(load, batch, precision=load.precision)


def scst(load: Workload, batch: int) -> Work:
    return _training(load, batch, self_critical=True)


def reward(load: Workload, batch: int) -> Work:
    from captioning.utils.rewards import get_scores

    references = [_labels(image) for image in load.captions[: w.REWARD_IMAGES]]
    options = _options()
    samples = torch.from_numpy(_labels(load.samples()))
    return lambda: len(get_scores(references, samples, options))


def beam(load: Workload, batch: int) -> Work:
    model = _model(load, never_end=True).eval()
    grids = torch.from_numpy(w.random_grids(w.BEAM_IMAGES)).float()

    @torch.no_grad()
    def work() -> int:
        for part in grids.split(batch):
            part = part.to(load.device)
            words, _ = model(part.mean(dim=1), part, None, opt={"beam_size": 3, "sample_n": 1}, mode="sample")
            assert words.shape[1] == w.MAX_WORDS and words.all()
        return len(grids)

    return work


beam_int8 = beam  # it has no int8


def extract(load: Workload, batch: int) -> Work:
    """The loop of scripts/prepro_feats.py, which needs CUDA as shipped, with each image brought to 448 px."""
    from captioning.utils.resnet import resnet50
    from captioning.utils.resnet_utils import myResnet
    from PIL import Image
    from safetensors.torch import load_file
    from torchvision.transforms import Normalize

    body = resnet50()
    normalise = Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    body.load_state_dict(load_file(load.weights))
    network = myResnet(body).to(load.device).eval()

    @torch.no_grad()
    def work() -> int:
        for number, path in enumerate(load.images[: w.EXTRACTED_IMAGES]):
            pixels = np.asarray(Image.open(path).convert("RGB").resize((448, 448))).astype("float32") / 255
            mean, grid = network(normalise(torch.from_numpy(pixels.transpose(2, 0, 1)).to(load.device)), 14)
            np.save(load.folder / f"fc{number}", mean.cpu().numpy())
            np.savez_compressed(load.folder / f"att{number}", feat=grid.cpu().numpy())
        return w.EXTRACTED_IMAGES

    return work
