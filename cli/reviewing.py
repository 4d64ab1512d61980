"""`cap review`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice
from ..dataset import ReadSettings
from ..pages.review.page import write_review
from .flags import Overwrite, flags_of, given, show


@flags_of(ReadSettings, without=["group_column"])
def review_command(
    captions: Annotated[Path, typer.Argument(help="What `cap caption --out` wrote, or any annotation file.")],
    out: Annotated[Path, typer.Option(help="The HTML file.")] = Path("review.html"),
    images: Annotated[
        Path | None, typer.Option(help="The photographs' folder, if the file's paths do not lead there.")
    ] = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """The page works offline, shows the least certain first, and saves a CSV file that `cap extract` reads.

    \b
    Example:
      cap review captions.jsonl --out review.html
    """
    write_review(captions, out, images, ReadSettings(**given(options)), overwrite)
    show(str(out))
    notice("Next: open it in a browser, save the CSV file, and run `cap extract PHOTOS --annotations FILE.csv`.")
