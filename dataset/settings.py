"""The flags of every command that reads annotations or predictions."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

from ..core.errors import CapError, require
from ..core.settings import Settings, setting

COLUMN_FLAGS = ("image_column", "caption_column", "split_column", "group_column")


def _reading(help: str, choices: tuple[str, ...] = ()) -> Any:
    return setting(None, help, choices=choices, panel="Reading captions")


def _share(split: str) -> Any:
    default = "Default: 0.05, or for a small set 30 images, up to 0.15."
    return setting(None, f"The share of images for {split}, if the data has no such split. {default}", high=1)


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    caption_column: str | None = _reading("The column or JSON key of captions, such as doc.text; several with commas.")
    image_column: str | None = _reading("The column or JSON key of file names or ids.")
    split_column: str | None = _reading("The column or JSON key of train, val and test.")
    group_column: str | None = _reading("Rows that agree in this column stay in one split.")
    sidecar_captions: str | None = _reading(
        "Whether a text file beside an image has a caption on each line, or is one caption.", ("lines", "whole")
    )
    encoding: str | None = _reading("The code page of text that is not Unicode, such as cp1254. Default: cp1252.")

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode(self.encoding or "ascii")
        except (LookupError, ValueError):
            raise CapError(f"--encoding {self.encoding}: unknown. Write a name such as cp1254 or gbk.") from None

    @property
    def column_flags(self) -> dict[str, str]:
        """Those that were given."""
        return {name: getattr(self, name) for name in COLUMN_FLAGS if getattr(self, name)}

    def naming(self, **columns: str | None) -> Self:
        return replace(self, **columns)

    def without_paths(self) -> Self:
        """With only the last part of each nested key: `file_name` for `doc.file_name`."""
        flags = self.column_flags.items()
        nested = {name: re.sub(r"[^,]*\.(?=[^,])", "", given) for name, given in flags if "." in given}
        return self.naming(**nested) if nested else self

    def without(self, setting: str) -> Self:
        return replace(self, **{setting: None})


@dataclass(frozen=True, kw_only=True)
class DatasetSettings(ReadSettings):
    """Adds what commands that make a store take."""

    val_share: float | None = _share("val")
    test_share: float | None = _share("test")

    def __post_init__(self) -> None:
        super().__post_init__()
        held_out = (self.val_share or 0) + (self.test_share or 0)
        require(held_out < 1, "--val-share and --test-share leave nothing to train on. Keep their sum below 1.")


DEFAULTS = ReadSettings()
