"""`fasterrcnn`: torchvision's fasterrcnn_resnet50_fpn_v2 with COCO weights. A feature is the box head's output."""

import copy
import functools
from typing import Any

from torch import Tensor
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_V2_Weights, fasterrcnn_resnet50_fpn_v2
from torchvision.models.detection.image_list import ImageList

from ..fast.folding import Lowered, accelerate
from ..networks import IMAGENET_MEAN, IMAGENET_STD, Normalise
from ..regions import Regions
from ..weights import TORCHVISION_LICENCE, hash_weights, save_tensors
from .base import USUAL_SIZE, Detector, DetectorRequest
from .proposals import best_regions

_PUBLISHED = FasterRCNN_ResNet50_FPN_V2_Weights.COCO_V1
_CHANNELS = 1024


class FasterRcnn(Detector):
    stride = 32

    def __init__(self, request: DetectorRequest) -> None:
        source = request.source
        device = request.device
        precision = request.precision
        tensors = source.torchvision_tensors(_PUBLISHED.url)
        names = list(_PUBLISHED.meta["categories"])
        classes = len(tensors.get("roi_heads.box_predictor.cls_score.bias", names))  # A tuned one has its own.
        plain: Any = fasterrcnn_resnet50_fpn_v2(weights=None, weights_backbone=None, num_classes=classes).eval()
        source.fill(plain, tensors)
        super().__init__(
            request,
            weights=hash_weights(plain),
            size=request.size or USUAL_SIZE,
            channels=_CHANNELS,
            mean=list(IMAGENET_MEAN),
            std=list(IMAGENET_STD),
        )
        self.licence = TORCHVISION_LICENCE
        self.save = functools.partial(save_tensors, plain)
        self.label_names = names if classes == len(names) else [str(label) for label in range(classes)]
        self._normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD).to(device)
        # The layers that give boxes and scores stay float32.
        self._backbone = Lowered(accelerate(plain.backbone, device, precision), precision)
        self._rpn, self._heads = (copy.deepcopy(part).to(device) for part in (plain.rpn, plain.roi_heads))
        self._rpn.head.conv = Lowered(accelerate(plain.rpn.head.conv, device, precision), precision)
        self._heads.box_head = Lowered(accelerate(plain.roi_heads.box_head, device, precision), precision)

    def _detect(self, pixels: Tensor, sizes: list[tuple[int, int]]) -> list[Regions]:
        images = self._normalise(pixels)
        shapes = [(height, width) for width, height in sizes]
        for image, (height, width) in zip(images, shapes, strict=True):
            image[:, height:] = image[:, :, width:] = 0  # torchvision pads after normalising
        maps = self._backbone(images)
        proposals, _ = self._rpn(ImageList(images, shapes), maps)
        heads = self._heads
        found = []
        for image, candidates in enumerate(proposals):  # One image's thousand proposals are already a large batch.
            own = {level: values[image : image + 1].contiguous() for level, values in maps.items()}
            features = heads.box_head(heads.box_roi_pool(own, [candidates], [shapes[image]]))
            logits, offsets = heads.box_predictor(features)
            boxes = heads.box_coder.decode_single(offsets, candidates).unflatten(1, (-1, 4))
            regions = best_regions(
                features,
                boxes[:, 1:],  # Class 0 is the background.
                logits.softmax(-1)[:, 1:],
                size=sizes[image],
                overlap=heads.nms_thresh,
                most=self.provenance.objects,
            )
            found.append(regions._replace(labels=regions.labels + 1))
        return found


load = FasterRcnn


def measure(name: str, size: int | None) -> tuple[int, bool]:
    return _CHANNELS, True
