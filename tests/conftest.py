import gc
import json
import multiprocessing
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from cap.core.console import show_notices

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
show_notices()

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    """Or each full garbage collection would search all that the tests import."""
    gc.freeze()


def use_own_folder(patch, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / f"own-{uuid.uuid4().hex}"
    patch.setattr("cap.core.store.feature_cache.cache_folder", lambda: folder)
    patch.setattr("cap.core.model_captions.cache_folder", lambda: folder)
    with suppress(ImportError):  # `make gpu-check` runs without it
        patch.setattr("platformdirs.user_downloads_path", lambda: folder)


@pytest.fixture(scope="session", autouse=True)
def session_folder(tmp_path_factory):
    """Fixtures use neither the user's feature cache nor the review files among the user's downloads."""
    with pytest.MonkeyPatch.context() as patch:
        use_own_folder(patch, tmp_path_factory)
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path_factory, monkeypatch):
    """Nor does a test find the features that another one computed."""
    use_own_folder(monkeypatch, tmp_path_factory)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photographs and captions that CAP_TEST_DATA names."""
    folder = os.environ.get("CAP_TEST_DATA")
    if not folder:
        pytest.skip("CAP_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny_scenes(tmp_path_factory):
    """24 + 6 + 6 drawn scenes. Tests that change them take `scenes`."""
    import toys

    return toys.make_scenes(tmp_path_factory.mktemp("tiny") / "scenes")


@pytest.fixture(scope="session")
def tiny_store(tiny_scenes):
    """The path of a store with patches, objects and concepts."""
    import toys

    return toys.make_store(tiny_scenes, tiny_scenes.with_suffix(".h5"), concepts=3).path


@pytest.fixture(scope="session")
def tiny_run(tiny_store):
    """The folder of a `han` that has been through both phases."""
    import toys

    from cap.train import train

    return train("han", tiny_store, out=tiny_store.parent / "run", **toys.TRAIN | {"epochs": 8})


@pytest.fixture
def scenes(tiny_scenes, tmp_path):
    return Path(shutil.copytree(tiny_scenes, tmp_path / "scenes"))


@pytest.fixture
def store_copy(tiny_store, tmp_path):
    """`tiny_store`, to damage or change."""
    shutil.copytree(tiny_store.with_suffix(".shards"), tmp_path / "scenes.shards")
    return Path(shutil.copy(tiny_store, tmp_path))


@pytest.fixture
def cap(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder. It must succeed, or with `fails=True` fail.

    With `fails=None` it may do either. Whatever it says may advise only flags that exist.
    """
    import toys
    from advice import absent_flags

    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            toys.main([str(word) for word in arguments])
        out, err = capsys.readouterr()
        assert fails in (None, bool(ended.value.code)), err
        assert not absent_flags([str(word) for word in arguments], err), err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in arguments and out else None)

    return run


@pytest.fixture(scope="session")
def start_cap():
    """Starts the command in a process of its own, forked from one that has done the slow imports."""
    import toys

    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs POSIX signals")
    context = multiprocessing.get_context("forkserver")
    modules = [
        "cap.cli.training",
        "cap.cli.extracting",
        "cap.cli.captioning",
        "torch._dynamo",
        "torch.utils.tensorboard",
    ]
    context.set_forkserver_preload([*modules, "pytest"])

    def start(*arguments, **options):
        process = context.Process(target=toys.run_cap, args=(arguments,), kwargs=options, daemon=True)
        process.start()
        return process

    return start
