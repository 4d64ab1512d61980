"""`cap review`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice
from ..dataset import ReadSettings
from ..pages.review.next_step import next_command
from ..pages.review.page import write_review
from .flags import Overwrite, flags_of, given, show


@flags_of(ReadSettings, without=["group_column", "sidecar_captions"])
def review_command(
    captions: Annotated[
        list[Path], typer.Argument(help="What `cap caption --out` wrote, saved reviews, or any annotation files.")
    ],
    out: Annotated[Path, typer.Option(help="The HTML file.")] = Path("review.html"),
    images: Annotated[
        Path | None, typer.Option(help="The images' folder, if the files' paths do not lead there.")
    ] = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """The page works offline, shows the least certain captions first, and saves a CSV file for `cap add`.

    Checked captions win over new ones. An earlier NAME-reviewed.csv is taken up without being named.

    \b
    Examples:
      cap review new.csv
      cap review new.csv corrections.csv --out review.html
    """
    review = write_review(captions, out, images, ReadSettings(**given(options)), overwrite)
    show(str(out))
    notice(f"Open it in a browser, check the captions, and save them as {review.saved_path}.")
    notice(f"Next: {next_command(review)}")
