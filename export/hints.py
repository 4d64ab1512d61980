"""The command that tries a finished export."""

from contextlib import suppress
from pathlib import Path

from ..core.errors import CapError, shell_command
from ..trained.run import Run
from .programs import PROGRAM
from .settings import ExportSettings

_PLACEHOLDER = "IMAGE"


def trial_command(run: Run, out: Path, settings: ExportSettings) -> str:
    image = _example_image(run, settings) or _PLACEHOLDER
    if settings.format == "cap":
        decoders = [word for name in settings.decoder for word in ("--decoder", name)]
        return shell_command("cap", "caption", image, "--run", out, *decoders)
    local_base = settings.format == "peft" and (settings.weights or run.origin("grid"))
    return shell_command("python", out / PROGRAM, image, *(["--weights", local_base] if local_base else []))


def _example_image(run: Run, settings: ExportSettings) -> Path | None:
    """One of the store's, if it is still there as a file of its own."""
    with suppress(CapError):
        store = run.open_store(settings.features)
        held_out = store.rows("val")
        path = store.image_path(int(held_out[0]) if len(held_out) else 0, settings.images)
        if path.is_file():
            return path
    return None
