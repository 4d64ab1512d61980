"""SigLIP 2 in int8 from image file to disk: cap against OpenVINO and ONNX Runtime. It needs openvino and nncf."""

import math
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
import workload as w
from PIL import Image
from torch import nn
from torch.nn import functional as F
from workload import Work, Workload

from cap.cli.process import tune_process
from cap.extract.settings import PRESETS
from cap.extract.shards.writer import ShardTarget, fill_shards
from cap.vision.backbones import Backbone, load_backbone

IMAGES = 32
BATCH = 4
STREAMS = math.gcd(BATCH, torch.get_num_threads())

Engine = Callable[[np.ndarray], np.ndarray]  # from uint8 pixels to grids


class _GridOnly(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.network = backbone.plain()

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(pixels)["grid"]


def openvino(network: nn.Module, examples: np.ndarray) -> Engine:
    """NNCF's post-training quantisation for transformers, calibrated on the very images that are timed.

    A batch's images run side by side, each part in a stream of its own.
    """
    import nncf
    import openvino as ov

    batches = np.split(examples, len(examples) * STREAMS // BATCH)
    model = ov.convert_model(network, example_input=torch.from_numpy(batches[0]), input=[list(batches[0].shape)])
    options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(batches)}
    with redirect_stdout(sys.stderr):
        quantised = nncf.quantize(model, nncf.Dataset(batches), **options)
    threads = torch.get_num_threads()
    settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": STREAMS}
    compiled = ov.Core().compile_model(quantised, "CPU", settings)
    requests = [compiled.create_infer_request() for _ in range(STREAMS)]

    def run(pixels: np.ndarray) -> np.ndarray:
        for request, part in zip(requests, np.split(pixels, STREAMS), strict=True):
            request.start_async(part)
        for request in requests:
            request.wait()
        return np.concatenate([request.get_output_tensor().data for request in requests])

    return run


def onnxruntime(network: nn.Module, examples: np.ndarray, folder: Path) -> Engine:
    """Its dynamic quantisation, with a scale for each channel."""
    import onnxruntime as ort
    from onnxruntime.quantization import quantize_dynamic

    program = torch.onnx.export(network, (torch.from_numpy(examples[:BATCH]),), input_names=["pixels"], verbose=False)
    program.model.graph.metadata_props.clear()
    for weight in program.model.graph.initializers.values():
        weight.shape = weight.type = None  # the quantiser transposes some, and would trip over their recorded shapes
    program.save(folder / "float.onnx")
    quantize_dynamic(folder / "float.onnx", folder / "int8.onnx", per_channel=True, op_types_to_quantize=["MatMul"])
    options = ort.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it would slow the next side
    session = ort.InferenceSession(folder / "int8.onnx", options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def compare(load: Workload) -> dict[str, float]:
    """Images a second, and each side's mean cosine to the float32 features."""
    tune_process()
    preset = PRESETS["best"]
    cpu = torch.device("cpu")
    backbone = load_backbone(preset["backbone"], grid=preset["grid"], pooled=True, device=cpu, precision="int8")
    paths = (load.images * IMAGES)[:IMAGES]

    def read(path: Path) -> np.ndarray:
        return backbone.prepare(Image.open(path).convert("RGB")).numpy()

    def ours() -> int:
        with tempfile.TemporaryDirectory(dir=load.folder) as folder:
            fill_shards(paths, [ShardTarget(Path(folder) / "shard", backbone, "auto")], lambda: None)
        return len(paths)

    def through(engine: Engine) -> Work:
        def work() -> int:
            with ThreadPoolExecutor(1) as reader, open(load.folder / "grids.npy", "wb") as file:
                pixels = reader.map(read, paths)
                for batch in zip(*[pixels] * BATCH, strict=True):
                    np.save(file, engine(np.stack(batch)).astype(np.float16))
            return len(paths)

        return work

    examples = np.stack([read(path) for path in paths])
    network = _GridOnly(backbone).eval().requires_grad_(False)
    engines = {"openvino": openvino(network, examples), "onnxruntime": onnxruntime(network, examples, load.folder)}
    rates = w.median_rates({"ours": ours, **{name: through(engine) for name, engine in engines.items()}}, 7)

    first = torch.from_numpy(examples[:BATCH])
    grids = {name: torch.from_numpy(engine(first.numpy())) for name, engine in engines.items()}
    grids["ours"] = backbone.extract(first, [])["grid"]
    exact = network(first)
    cosines = {f"{name}_cosine": F.cosine_similarity(grid, exact, dim=-1).mean().item() for name, grid in grids.items()}
    peer = max(rates[name] for name in engines)
    return rates | {"peer": peer, "ratio": rates["ours"] / peer} | cosines
