"""`hf:USER/NAME`: an export on the Hugging Face Hub. It is a stranger's, so only data is fetched, and no path kept."""

import json
import re
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from ..core.console import notice
from ..core.errors import CapError, require
from ..core.files import cache_folder, locked, write_json
from .files import BEST, CONFIG, VOCABULARY, is_run

_PREFIX = "hf:"
_NAME = re.compile(r"/*(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?/?", re.ASCII)
_NETWORK_FOLDERS = {"grid": "backbone", "objects": "detector"}
_RUN_FILE = re.compile(r"vocabulary\.json|log\.jsonl|[a-z]+\.safetensors")
# transformers would follow an adapter's configuration to another model.
_NETWORK_FILE = re.compile(r"(backbone|detector)/(?!adapter_)[a-z0-9][a-z0-9_.-]*\.(safetensors|json|jinja|txt|yaml)")
# The settings by which transformers finds other files, or code.
_POINTING_KEY = re.compile(r".*(name_or_path|_files?|_implementation\w*)|auto_map|transformers_weights")
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, RecursionError)


def locate_run(name: str | Path) -> Path:
    """The folder that `hf:USER/NAME[@REVISION]` is downloaded to. Any other name is a path already."""
    text = Path(name).as_posix()  # the command line has made a path of it, with backslashes on Windows
    if not text.startswith(_PREFIX):
        return Path(name)
    match = _NAME.fullmatch(text.removeprefix(_PREFIX))
    if not match:
        raise CapError(f"{text}: not the name of a repository. Write hf:USER/NAME, or hf:USER/NAME@REVISION.")
    with _explaining_failures(text):
        return _download(text, match["repository"], match["revision"])


def _download(name: str, repository: str, revision: str | None) -> Path:
    """Each commit has a folder of its own, so a program that has one open never sees it change."""
    from huggingface_hub import HfApi, hf_hub_download

    cached_config = Path(hf_hub_download(repository, CONFIG, revision=revision))  # offline, the last one seen
    commit = cached_config.parent.name
    folder = cache_folder() / "hub" / commit / repository
    if is_run(folder):
        return folder

    config = _read_export_config(name, cached_config)
    listed = HfApi().list_repo_files(repository, revision=commit)
    files = [file for file in listed if _RUN_FILE.fullmatch(file) or _NETWORK_FILE.fullmatch(file)]
    for needed in _needed_files(config):
        require(needed in files, f"{name}: has no {needed}. Upload the whole folder that `cap export` wrote.")

    with locked(folder / "download.lock"):
        if not is_run(folder):  # unless another process has just fetched it
            notice(f"Downloading {name} to {folder}.")
            for file in files:
                hf_hub_download(repository, file, revision=commit, local_dir=folder)
            for subfolder in _NETWORK_FOLDERS.values():
                _confine_network(name, folder / subfolder)
            write_json(folder / CONFIG, config)  # last, since it makes the folder a run
    return folder


def _read_export_config(name: str, file: Path) -> dict[str, Any]:
    """The configuration, with nothing left in it that leads out of the export's folder."""
    try:
        config = json.loads(file.read_bytes())
        require("format_version" in config, _other_format(name))
        for kind, record in config["features"].items():
            require(
                record["origin"] == _NETWORK_FOLDERS.get(kind),
                f"{name}: does not hold its own networks, as an export does. Upload what `cap export` writes, "
                "not the run's folder.",
            )
            require(isinstance(record["recipe"]["model"], str), _other_format(name))
        for checked in config.get("checksums", {}):
            require(_RUN_FILE.fullmatch(checked), f"{name}: its {CONFIG} names {checked}, which no export holds.")
        store = config["store"] | {"path": "store.h5", "relative": "store.h5"}
        return config | {"store": store, "parent": None}
    except _MALFORMED as error:
        raise CapError(_other_format(name)) from error


def _needed_files(config: dict[str, Any]) -> list[str]:
    """Without its own configuration, detectron2 would read the file that the model's name gives."""
    models = [record["recipe"]["model"] for record in config["features"].values()]
    has_detectron = any(model.startswith("detectron2:") for model in models)
    return [BEST, VOCABULARY, *(["detector/config.yaml"] if has_detectron else [])]


def _confine_network(name: str, folder: Path) -> None:
    """Takes out of a network's settings whatever its library would follow to another file."""
    folder.mkdir(exist_ok=True)
    try:
        for file in [*folder.glob("*config.json"), *folder.glob("special_tokens_map.json")]:
            write_json(file, json.loads(file.read_bytes(), object_hook=_without_pointers))
        for file in folder.glob("*.index.json"):
            index = json.loads(file.read_bytes())
            shards = {tensor: PureWindowsPath(shard).name for tensor, shard in index["weight_map"].items()}
            write_json(file, index | {"weight_map": shards})
        for file in folder.glob("*.yaml"):
            require(not _has_base(file), f"{name}: its {file.name} includes another file. Export it again.")
    except _MALFORMED as error:
        raise CapError(f"{name}: the settings of its {folder.name} are damaged ({error}). Export it again.") from error


def _without_pointers(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not _POINTING_KEY.fullmatch(key)}


def _has_base(file: Path) -> bool:
    import yaml

    try:
        return "_BASE_" in yaml.safe_load(file.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{file.name} is not plain YAML") from error


def _other_format(name: str) -> str:
    return (
        f"{name}: not an export of the format cap, which is the only one that cap opens. "
        "Its model card should say how to run it."
    )


@contextmanager
def _explaining_failures(name: str) -> Generator[None]:
    from huggingface_hub import errors

    try:
        yield
    except (CapError, MemoryError):
        raise
    except errors.GatedRepoError as error:
        raise CapError(f"{name}: is gated. Ask for access on its page, and log in with `hf auth login`.") from error
    except errors.RepositoryNotFoundError as error:
        raise CapError(
            f"{name}: no such repository on the Hugging Face Hub. Check the name or, if it is private, "
            "log in with `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise CapError(f"{name}: the repository has no such branch, tag or commit. Check what follows @.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise CapError(_other_format(name)) from error
    except Exception as error:  # the library's HTTP client has errors of its own, and has changed between versions
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise CapError(f"{name}: cannot be downloaded ({cause}). Check the name and the connection.") from error
