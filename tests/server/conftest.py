import pytest
from server.servers import Gate, serving
from vlm.conftest import tiny_vlm, vlm_run, vlm_store  # noqa: F401

from cap.infer import Captioner
from cap.infer.pipeline import Pipeline


@pytest.fixture(scope="session")
def pipeline(tiny_run):
    return Pipeline.open(tiny_run, {})


@pytest.fixture(scope="session")
def captioner(pipeline):
    return Captioner(pipeline)


@pytest.fixture(scope="session")
def server(pipeline):
    with serving(pipeline) as client:
        yield client


@pytest.fixture(scope="session")
def images(tiny_scenes):
    return sorted(tiny_scenes.rglob("*.png"))


@pytest.fixture(scope="session")
def image(images):
    return images[0]


@pytest.fixture
def gate(pipeline, monkeypatch):
    gate = Gate(pipeline, monkeypatch)
    yield gate
    gate.open.set()
