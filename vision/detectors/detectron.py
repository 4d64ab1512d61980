"""`detectron2:CONFIG`: a Faster or Mask R-CNN of detectron2, by its model-zoo name or a YAML file."""

import copy
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...core.errors import CapError, require, short_list
from ...core.files import write_bytes
from ...native.int8 import FLOAT_TYPES
from ..fast.folding import Lowered, accelerate
from ..regions import Regions
from ..weights import WeightsSource, hash_weights, save_tensors
from .base import USUAL_SIZE, Detector, DetectorRequest
from .pickled_arrays import read_pickled_arrays
from .proposals import best_regions

_CONFIG_FILE = "config.yaml"
_C4 = "Res5ROIHeads"
_STANDARD = "StandardROIHeads"
_UNUSED = ("pixel_", "proposal_generator.anchor_generator.", "roi_heads.mask_head.", "roi_heads.keypoint_head.")


class Detectron(Detector):
    def __init__(self, request: DetectorRequest) -> None:
        source = request.source
        device = request.device
        precision = request.precision
        self._config = config = _read_config(request.name, source.path)
        require(
            not any(config.MODEL.RESNETS.DEFORM_ON_PER_STAGE) or (device.type, precision) == ("cuda", "fp32"),
            f"{source.model}: deformable convolutions run only with --device cuda --precision fp32.",
        )
        self._plain = plain = _import_detectron2("modeling").build_model(config).eval().requires_grad_(False)
        tensors = _read_tensors(source, config.MODEL.WEIGHTS)
        # detectron2's frozen batch norm would make up missing statistics without a word.
        if missing := [key for key in plain.state_dict() if key not in tensors and "num_batches" not in key]:
            raise source.unfit(f"it lacks {short_list(missing, 3)}")
        source.fill(plain, tensors, unused=_UNUSED)
        size = request.size or config.INPUT.MIN_SIZE_TEST or USUAL_SIZE
        super().__init__(
            request,
            weights=hash_weights(plain),
            size=size,
            channels=plain.roi_heads.box_predictor.cls_score.in_features,
            longest=size * config.INPUT.MAX_SIZE_TEST // (config.INPUT.MIN_SIZE_TEST or USUAL_SIZE),
            colours=config.INPUT.FORMAT,
            mean=list(config.MODEL.PIXEL_MEAN),
            std=list(config.MODEL.PIXEL_STD),
            proposals=config.MODEL.RPN.POST_NMS_TOPK_TEST,
            overlap=config.MODEL.ROI_HEADS.NMS_THRESH_TEST,
        )
        self.licence = "see https://github.com/facebookresearch/detectron2/blob/main/MODEL_ZOO.md"
        self.label_names = _read_label_names(config)
        self.save = self._save
        self._fast = fast = copy.deepcopy(plain).to(device)
        heads = fast.roi_heads
        self.stride = plain.backbone.size_divisibility or 1
        if config.MODEL.ROI_HEADS.NAME == _C4:
            self._levels = heads.in_features
            self._pool = heads.pooler
            box_head = heads.res5
        else:
            self._levels = heads.box_in_features
            self._pool = heads.box_pooler
            box_head = heads.box_head
        # The proposal network and the layers that give boxes and scores stay float32.
        self._backbone, self._box_head = (_lower(part, device, precision) for part in (fast.backbone, box_head))

    def _detect(self, pixels: Tensor, sizes: list[tuple[int, int]]) -> list[Regions]:
        pixels = pixels.flip(1) if self.provenance.details["colours"] == "BGR" else pixels
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.meshgrid")
            unpadded = [image[:, :height, :width] for image, (width, height) in zip(pixels, sizes, strict=True)]
            images = self._fast.preprocess_image([{"image": image} for image in unpadded])
            maps = self._backbone(images.tensor)
            proposals, _ = self._fast.proposal_generator(images, maps)
        predictor = self._fast.roi_heads.box_predictor
        found = []
        for image, candidates in enumerate(proposals):
            own = [maps[level][image : image + 1].contiguous() for level in self._levels]
            features = self._box_head(self._pool(own, [candidates.proposal_boxes]))
            if self._config.MODEL.ROI_HEADS.NAME == _C4:
                features = features.mean((2, 3))
            predictions = predictor(features)
            regions = best_regions(
                features.flatten(1),
                predictor.predict_boxes(predictions, [candidates])[0].unflatten(1, (-1, 4)),
                predictor.predict_probs(predictions, [candidates])[0][:, :-1],  # The last class is the background.
                size=sizes[image],
                overlap=self.provenance.details["overlap"],
                most=self.provenance.objects,
            )
            found.append(regions)
        return found

    def _save(self, folder: Path) -> None:
        config = self._config.clone()
        config.MODEL.WEIGHTS = ""  # perhaps a path on this machine
        write_bytes(folder / _CONFIG_FILE, config.dump().encode())
        save_tensors(self._plain, folder)


load = Detectron


def measure(name: str, size: int | None) -> tuple[int, bool]:
    model = _read_config(name, None).MODEL
    if model.ROI_HEADS.NAME == _C4:
        return 8 * model.RESNETS.RES2_OUT_CHANNELS, True
    return model.ROI_BOX_HEAD.FC_DIM, model.ROI_BOX_HEAD.NUM_FC > 0


def _import_detectron2(module: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the deprecated modules that it imports
            return import_module(f"detectron2.{module}")
    except ImportError as error:
        raise CapError(
            f"detectron2 cannot be imported ({error}). It is not on PyPI: make a conda environment from "
            "environment.yml, or use --detector fasterrcnn."
        ) from error


def _read_config(name: str, weights: Path | None) -> Any:
    """From an exported folder, else the named file, else the model zoo."""
    config = _import_detectron2("config").get_cfg()
    url = None
    file = weights / _CONFIG_FILE if weights and (weights / _CONFIG_FILE).is_file() else Path(name)
    if not file.is_file():
        zoo = _import_detectron2("model_zoo")
        zoo_name = name.removesuffix(".yaml") + ".yaml"
        try:
            file = Path(zoo.get_config_file(zoo_name))
            url = zoo.get_checkpoint_url(zoo_name)
        except RuntimeError:
            raise CapError(
                f"--detector detectron2:{name}: neither a file nor a trained model of the zoo. "
                "Give a YAML file, or a name such as COCO-Detection/faster_rcnn_R_50_FPN_3x."
            ) from None
    try:
        config.merge_from_file(str(file), allow_unsafe=False)
    except Exception as error:  # YAML's errors, and yacs's assertions and key errors
        cause = " ".join(str(error).split())[:200]
        raise CapError(f"{file}: not a plain YAML configuration of detectron2 ({cause}). Fix the file.") from error
    model = config.MODEL
    require(
        model.META_ARCHITECTURE == "GeneralizedRCNN"
        and model.ROI_HEADS.NAME in (_C4, _STANDARD)
        and model.PROPOSAL_GENERATOR.NAME == "RPN"
        and config.INPUT.FORMAT in ("BGR", "RGB"),
        f"{file}: this model gives no single feature for each region. Choose a Faster or Mask R-CNN with an FPN, "
        "C4 or DC5 head, such as COCO-Detection/faster_rcnn_R_50_FPN_3x.",
    )
    model.DEVICE = "cpu"
    model.MASK_ON = False
    model.KEYPOINT_ON = False
    model.WEIGHTS = url or model.WEIGHTS
    return config


def _read_tensors(source: WeightsSource, published: str) -> dict[str, Tensor]:
    if source.path is None:
        require(published, f"{source.model}: the configuration names no MODEL.WEIGHTS. Give them with {source.flag}.")
        with source.reading(published):
            path = Path(_import_detectron2("utils.file_io").PathManager.get_local_path(published))
        source = WeightsSource(source.model, path, source.flag)
    return read_pickled_arrays(source) if source.file().suffix == ".pkl" else source.tensors()


def _read_label_names(config: Any) -> list[str]:
    classes = config.MODEL.ROI_HEADS.NUM_CLASSES
    catalog = _import_detectron2("data").MetadataCatalog
    for dataset in config.DATASETS.TRAIN:
        if len(names := catalog.get(dataset).get("thing_classes", [])) == classes:
            return list(names)
    return [str(label) for label in range(classes)]


def _lower(network: nn.Module, device: torch.device, precision: str) -> Lowered:
    """Works in place and block by block, since detectron2's ResNet as a whole cannot be traced."""
    layers = _import_detectron2("layers")
    for parent in list(network.modules()):
        for name, block in parent.named_children():
            if isinstance(block, layers.CNNBlockBase):
                for layer_name, layer in block.named_children():
                    if type(layer) is layers.Conv2d:
                        setattr(block, layer_name, _unbundle(layer))
                setattr(parent, name, accelerate(block, device, precision))
    return Lowered(network.to(FLOAT_TYPES[precision]), precision)


def _unbundle(bundle: Any) -> nn.Module:
    """detectron2's convolution holds its own norm; apart, the two can be folded."""
    if bundle.norm is None or bundle.activation is not None:
        return bundle
    geometry = (bundle.kernel_size, bundle.stride, bundle.padding, bundle.dilation, bundle.groups)
    conv = nn.Conv2d(bundle.in_channels, bundle.out_channels, *geometry, device="meta")
    conv.weight = bundle.weight
    conv.bias = bundle.bias
    return nn.Sequential(conv, bundle.norm)
