"""The names of a run's files. `docs/run-format.md` describes their contents."""

from pathlib import Path

from .log import PHASES

FORMAT_VERSION = 2

CONFIG = "config.json"
VOCABULARY = "vocabulary.json"
REFERENCES = "references.safetensors"
IMAGES = "images.safetensors"
TEACHER_CAPTIONS = "teacher.json"
LOG = "log.jsonl"
BEST = "model.safetensors"
LAST = "last.safetensors"
RESUME = "resume.safetensors"
TENSORBOARD = "tensorboard"
LOCK = "train.lock"
DRAFT = "replacement.partial"  # a folder in a run that is being overwritten: the new run, during its first epoch
DRAFT_ADOPTED = "adopted"  # in the draft, from the moment that its files begin to replace the run's


def phase_file(phase: str) -> str:
    return f"{phase}.safetensors"


def derived_file(name: str) -> str:
    return f"{name}.safetensors"


WEIGHTS = (BEST, LAST, *map(phase_file, PHASES))


def is_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file()
