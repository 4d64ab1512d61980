"""Finding, reading, hashing and saving weights. Nothing here unpickles code or leaves a tensor random."""

import hashlib
import json
import sys
from collections.abc import Generator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ..core.errors import CapError, require, short_list
from ..core.files import digest, write_bytes, writing

WEIGHTS_FILE = "model.safetensors"
TORCHVISION_LICENCE = "see https://github.com/pytorch/vision#pre-trained-model-license"


@dataclass(frozen=True)
class WeightsSource:
    """Where a model's weights come from: the user's file or folder, or without one, their publisher."""

    model: str
    path: Path | None
    flag: str = "--weights"

    def __post_init__(self) -> None:
        if self.path is not None and not self.path.exists():
            raise CapError(f"{self.path}: no such file or folder. Check {self.flag}.")

    @contextmanager
    def reading(self, origin: str) -> Generator[None]:
        """Turns a library's failure to fetch or read the weights, of whatever type, into the user's error."""
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (CapError, MemoryError):
            raise
        except Exception as error:
            cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
            if "trust_remote_code" in str(error):
                cause = "it needs code of its own, which cap never runs"
            if self.path is not None:
                raise self.unfit(cause) from error
            raise CapError(
                f"{self.model}: its weights cannot be downloaded from {origin} ({cause}). Check the name and the "
                f"connection, or download them elsewhere and give their path with {self.flag}."
            ) from error

    def unfit(self, cause: str) -> CapError:
        return CapError(
            f"{self.path or self.model}: not usable as the weights of {self.model} ({cause}). "
            f"Give that model's own weights with {self.flag}."
        )

    def file(self) -> Path:
        """The user's file, or the one file of weights in their folder."""
        assert self.path is not None
        if not self.path.is_dir():
            return self.path
        for pattern in (WEIGHTS_FILE, "*.safetensors", "*.pth", "*.pt", "*.bin", "*.pkl"):
            if found := sorted(self.path.glob(pattern)):
                names = short_list(file.name for file in found)
                require(len(found) == 1, f"{self.path}: holds {names}. Name one of them with {self.flag}.")
                return found[0]
        raise self.unfit("the folder holds no .safetensors, .pth, .pt or .bin file")

    def tensors(self) -> dict[str, Tensor]:
        file = self.file()
        with self.reading(str(file)):
            if file.suffix == ".safetensors":
                return safetensors.torch.load_file(file)
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # PyTorch's own message would advise unrestricted pickle.
            raise self.unfit("it is unreadable, or holds more than tensors and could run code") from error
        for wrapper in ("state_dict", "model"):
            if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
                state = state[wrapper]
        if not isinstance(state, dict):
            raise self.unfit("it holds no named tensors")
        return {str(key).removeprefix("module."): value for key, value in state.items() if isinstance(value, Tensor)}

    def fill(self, network: nn.Module, tensors: Mapping[str, Tensor], unused: tuple[str, ...] = ()) -> None:
        """Loads every tensor of `network`. Spare ones must start with an `unused` prefix, such as a classifier's."""
        wanted = network.state_dict()
        if wrong := [key for key in wanted if key in tensors and tensors[key].shape != wanted[key].shape]:
            raise self.unfit(f"other shapes for {short_list(wrong, 3)}")
        unbuilt = any(value.is_meta for value in wanted.values())
        missing, spare = network.load_state_dict(dict(tensors), strict=False, assign=unbuilt)
        if missing:
            raise self.unfit(f"it lacks {short_list(missing, 3)}")
        if spare := [key for key in spare if not key.startswith(unused)]:
            raise self.unfit(f"that model has no {short_list(spare, 3)}")

    def torchvision_tensors(self, url: str) -> dict[str, Tensor]:
        """The user's tensors, or those at `url` by way of torch's cache."""
        if self.path is not None:
            return self.tensors()
        with self.reading(url):
            return torch.hub.load_state_dict_from_url(
                url, map_location="cpu", progress=sys.stderr.isatty(), check_hash=True, weights_only=True
            )


def hub_file(repository: str, *names: str) -> Path:
    """The first of these files that a repository of the Hugging Face hub has. A cached one is used without asking."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    *attempts, last = [(name, offline) for offline in (True, False) for name in names]
    for name, offline in attempts:
        with suppress(EntryNotFoundError):
            return Path(hf_hub_download(repository, name, local_files_only=offline))
    return Path(hf_hub_download(repository, last[0]))


def read_json(source: WeightsSource, repository: str, name: str) -> dict[str, Any]:
    """One of a transformers model's settings files, from the user's folder or else the hub."""
    if source.path is not None and not (source.path / name).is_file():
        raise source.unfit(f"it must be a folder that holds {name} beside the weights")
    with source.reading(f"https://huggingface.co/{repository}"):
        file = hub_file(repository, name) if source.path is None else source.path / name
        return dict(json.loads(file.read_bytes()))


def load_transformer(source: WeightsSource, repository: str, class_name: str) -> Any:
    """A transformers model in float32, from the user's folder, else the cache, else the hub."""
    import transformers

    def load(offline: bool) -> Any:
        return getattr(transformers, class_name).from_pretrained(
            source.path or repository,
            local_files_only=offline,
            dtype=torch.float32,
            weights_only=True,
            trust_remote_code=False,
            use_kernels=False,  # they are code from the hub
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # reported below, by name
        )

    with source.reading(f"https://huggingface.co/{repository}"), _quiet_transformers():
        try:
            network, report = load(offline=True)
        except OSError:
            if source.path is not None:
                raise
            network, report = load(offline=False)
    if lacking := sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
        raise source.unfit(f"it lacks {short_list(lacking, 3)}")
    return network.eval()


def save_transformer(network: Any, folder: Path) -> None:
    with writing(folder), _quiet_transformers():
        try:
            network.save_pretrained(folder)
        except safetensors.SafetensorError as error:
            raise OSError(error) from error


def save_tensors(network: nn.Module, folder: Path) -> None:
    tensors = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
    write_bytes(folder / WEIGHTS_FILE, safetensors.torch.save(tensors))


def hash_weights(network: nn.Module) -> str:
    """A hash of the values alone: libraries rename and reorder tensors from one version to the next."""
    tensors = (value for value in network.state_dict().values() if value.is_floating_point())
    arrays = (tensor.float().contiguous().cpu().numpy() for tensor in tensors)
    return digest(sorted(hashlib.sha256(array.data).hexdigest() for array in arrays), 16)


@contextmanager
def _quiet_transformers() -> Generator[None]:
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
