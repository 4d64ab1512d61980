"""A light decoder from extraction to the server."""

import math
import statistics

import pytest
import torch
import toys

from cap.evaluate.runs import evaluate
from cap.infer.pipeline import Pipeline
from cap.train import train
from cap.trained.run import Run

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("graphs_stay_on")]

EPOCHS = 30  # CUDA has 32 streams to hand out, so a fault of sharing one shows only late


@pytest.fixture(scope="module")
def pictures(small, tmp_path_factory):
    return toys.make_scenes(tmp_path_factory.mktemp("han") / "scenes", *((24, 6, 6) if small else (512, 64, 64)))


@pytest.fixture(scope="module")
def store(pictures, device):
    return toys.make_store(pictures, pictures.with_suffix(".h5"), concepts=3, shard_size=128, device=device).path


@pytest.fixture(scope="module")
def run(store, device):
    return train("han", store, out=store.parent / "served", device=device, **toys.TRAIN | {"epochs": 8})


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_thirty_epochs_in_mixed_precision(precision, store, device, small, tmp_path, record_property):
    size = toys.TRAIN | {"batch_size": 12} if small else {"width": 512, "batch_size": 32}
    options = size | {"epochs": EPOCHS, "scst_epochs": 2, "patience": 0, "validate_every": 1}
    run = Run(train("han", store, out=tmp_path / "run", device=device, precision=precision, **options))
    first_phase = run.log.of("xe")
    assert [len(first_phase), len(run.log.of("scst"))] == [EPOCHS, 2]
    assert all(math.isfinite(record.val_loss) for record in run.log)
    assert all(record.loss < 0.7 * first_phase[0].loss for record in first_phase[-8:])
    assert all(record.reward > 0 for record in run.log.of("scst"))
    here, on_cpu = (
        evaluate([run.folder], split="train", metrics="cider", device=name, precision="fp32").scores["CIDEr"]
        for name in (device, "cpu")
    )
    assert here == pytest.approx(on_cpu, rel=0.05)
    assert here > 1
    record_property("seconds_an_epoch", statistics.median(record.seconds for record in first_phase))
    record_property("cider", here)


def test_the_servers_batches(run, pictures, check_batching):
    check_batching(run, sorted(pictures.glob("images/*"))[:8])


def test_the_server_over_http(run, pictures, device):
    for package in ("starlette", "uvicorn", "python_multipart", "pydantic", "requests"):
        pytest.importorskip(package, reason=f"the HTTP test needs {package}", exc_type=ImportError)
    from server.servers import serving

    pipeline = Pipeline.open(run, {"device": device})
    assert pipeline.device.type == torch.device(device).type
    images = sorted(pictures.glob("images/*"))[:3]
    expected = [next(pipeline.stream([image])).captions[0].text for image in images]
    with serving(pipeline) as client:
        assert [client.caption(image)["caption"] for image in images] == expected
