"""The flags of every command that reads annotations."""

from dataclasses import dataclass

from ..core.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    image_column: str | None = setting(None, "The column or JSON key of file names or ids.")
    caption_column: str | None = setting(None, "The column or JSON key of captions; several with commas.")
    split_column: str | None = setting(None, "The column or JSON key of train, val and test.")
    group_column: str | None = setting(None, "Rows that agree in this column stay in one split.")

    @property
    def names_columns(self) -> bool:
        return any((self.image_column, self.caption_column, self.split_column, self.group_column))


DEFAULTS = ReadSettings()
