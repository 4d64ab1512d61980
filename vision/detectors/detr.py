"""`detr`: facebook/detr-resnet-50. A region is one query, and its feature is the decoder's output for that query."""

import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn

from ..fast.attention import fast_attention
from ..fast.folding import Lowered, accelerate, lower_linears
from ..networks import IMAGENET_MEAN, IMAGENET_STD, Normalise
from ..regions import Regions
from ..weights import hash_weights, load_transformer, read_json, save_transformer
from .base import USUAL_SIZE, Detector, DetectorRequest

_REPOSITORY = "facebook/detr-resnet-50"


def _best_regions(output: Any, count: int) -> Regions:
    """Each field has a row for each image."""
    scores, labels = output.logits.softmax(-1)[..., :-1].max(-1)  # The last class is "no object".
    centres, extents = output.pred_boxes.split(2, dim=-1)
    boxes = torch.cat([centres - extents / 2, centres + extents / 2], dim=-1)
    best = scores.topk(min(count, scores.shape[1])).indices
    images = torch.arange(len(best), device=best.device)[:, None]
    return Regions(*(values[images, best] for values in (output.last_hidden_state, boxes, scores, labels)))


class _PlainDetr(nn.Module):
    """Its boxes are shares of the image's sides, since it is not told their pixels."""

    def __init__(self, model: nn.Module, count: int) -> None:
        super().__init__()
        self.model = model
        self.count = count
        self.normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        objects, boxes, scores, labels = _best_regions(self.model(pixel_values=self.normalise(pixels)), self.count)
        count = torch.full((len(pixels),), scores.shape[1], dtype=torch.int32)
        return {"objects": objects, "boxes": boxes.clamp(0, 1), "scores": scores, "labels": labels, "count": count}


class Detr(Detector):
    def __init__(self, request: DetectorRequest) -> None:
        source = request.source
        device = request.device
        precision = request.precision
        if read_json(source, _REPOSITORY, "config.json").get("model_type") != "detr":
            raise source.unfit("config.json describes another kind of model")
        self._plain = plain = load_transformer(source, _REPOSITORY, "DetrForObjectDetection")
        super().__init__(
            request,
            weights=hash_weights(plain),
            size=request.size or USUAL_SIZE,
            channels=plain.config.d_model,
            mean=list(IMAGENET_MEAN),
            std=list(IMAGENET_STD),
        )
        self.licence = "apache-2.0"
        self.save = functools.partial(save_transformer, plain)
        self.label_names = [plain.config.id2label.get(label, "N/A") for label in range(plain.config.num_labels)]
        self._normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD).to(device)
        # Only convolutions and the transformer's products are lowered: positions, sums, norms and heads stay float32.
        self._fast = copy.deepcopy(plain).requires_grad_(False).to(device)
        self._fast.model.backbone.model = Lowered(accelerate(plain.model.backbone.model, device, precision), precision)
        lower_linears(self._fast.model.encoder, device, precision)
        lower_linears(self._fast.model.decoder, device, precision)

    def _detect(self, pixels: Tensor, sizes: list[tuple[int, int]]) -> list[Regions]:
        with fast_attention(self.device, self._precision):
            output = self._fast(pixel_values=self._normalise(pixels))
        fields = (values.cpu() for values in _best_regions(output, self.provenance.objects))
        return [Regions(*image) for image in zip(*fields, strict=True)]

    def plain(self) -> nn.Module:
        return _PlainDetr(self._plain, self.provenance.objects)


load = Detr


def measure(name: str, size: int | None) -> tuple[int, bool]:
    return 256, True
