"""`cap caption`: any number of images, in flat memory, resuming after a kill."""

from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from ..core.console import Progress, notice, warn
from ..core.errors import require
from ..core.files import checksum, digest
from ..core.outputs import check_output, remove_drafts, write_output
from ..dataset.packed import container_of
from ..evaluate.split_captions import caption_record
from ..models.context_text import Context, saved_name
from ..vision.images import UnreadableImage, load_image
from .caption_files import Record, Records, record_as_model_captions, write_records
from .journal import journal_of
from .pipeline import CaptionResult, Pipeline
from .sidecars import sidecar_of, write_sidecar
from .targets import Target


class Bulk:
    """One job of captioning. It counts the images that it has `written` captions for, and those that it `skipped`."""

    def __init__(
        self,
        pipeline: Pipeline,
        targets: Sequence[Target],
        *,
        contexts: Mapping[Target, Context] | None = None,
        explain: Path | None = None,
        confidence: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.pipeline = pipeline
        self.targets = targets
        self.contexts = contexts or {}
        # An empty column would later erase what a store knows of these images.
        filled = {name for context in self.contexts.values() for name, value in context.items() if value}
        self._columns = [name for name in pipeline.context_columns if name in filled]
        self.explain = explain
        self.confidence = confidence
        self.overwrite = overwrite
        self.written = 0
        self.skipped = 0
        self._pictures = _picture_paths(targets, explain) if explain else {}
        for picture in self._pictures.values():
            check_output(picture, overwrite)

    def records(self) -> Records:
        return self._readable(self._caption(self.targets))

    def to_file(self, out: Path, *, is_part: bool = False) -> None:
        """Finished captions go into a journal beside `out`, from which `out` is written at the end."""
        settings = self.pipeline.settings
        weights = [checksum(run.weights_path(settings.phase)) for run in self.pipeline.runs]
        job = digest([weights, repr(settings), str(self.explain), self.confidence])
        keys = {target: digest([job, target.stamp(), self.contexts.get(target)], 24) for target in self.targets}
        with journal_of(out) as journal:
            remove_drafts(out)
            results = self._caption([target for target, key in keys.items() if journal.get(key) is None])
            while batch := list(islice(results, self.pipeline.ensemble.batch_size(settings))):
                journal.add((keys[target], record) for target, record in batch)

            def finished() -> Records:
                return ((target, journal.get(key)) for target, key in keys.items())

            write_records(out, self._readable(finished()), overwrite=self.overwrite, is_part=is_part)
            record_as_model_captions(out, (pair for pair in finished() if "skipped" not in pair[1]))

    def to_sidecars(self) -> None:
        for target in self.targets:
            packed = container_of(target.path)
            require(not packed, f"{packed}: no .txt file can be put inside it. Give --out a .jsonl or .csv file.")
        pending = [target for target in self.targets if self.overwrite or not sidecar_of(target).exists()]
        if kept := len(self.targets) - len(pending):
            notice(f"{kept:,} images keep the .txt file that they have; --overwrite replaces them.")
        taken: set[Path] = set()
        for target, record in self._readable(self._caption(pending)):
            sidecar = sidecar_of(target)
            # Another part, or a person, may have written it in the meantime.
            if sidecar in taken or (sidecar.exists() and not self.overwrite):
                self.written -= 1
                self._skip(target, f"{sidecar.name} has just been written, perhaps for another image of that name")
            else:
                write_sidecar(target, record, self.overwrite)
                taken.add(sidecar)

    def _caption(self, targets: Sequence[Target]) -> Generator[tuple[Target, Record]]:
        """The record of an unreadable image holds only why it was `skipped`."""
        with Progress("captioning", len(self.targets), done=len(self.targets) - len(targets)) as progress:
            results = self.pipeline.stream(
                (target.path for target in targets),
                contexts=(self.contexts.get(target, {}) for target in targets),
                explain=bool(self.explain),
                confidence=self.confidence,
                advance=progress.advance,
            )
            for target, result in zip(targets, results, strict=True):
                if isinstance(result, UnreadableImage):
                    yield target, {"skipped": result.reason}
                else:
                    self._draw(target, result)
                    yield target, record_of(result) | self._context_cells(target)

    def _context_cells(self, target: Target) -> Record:
        """From the file of captions, the context goes on through a review and into a store."""
        return {saved_name(name): self.contexts[target][name] for name in self._columns}

    def _draw(self, target: Target, result: CaptionResult) -> None:
        if result.explanation:
            from .explain.pictures import draw_explanation  # matplotlib is slow to import

            picture = draw_explanation(load_image(target.path), result.explanation)
            write_output(self._pictures[target], picture, self.overwrite)

    def _readable(self, records: Records) -> Records:
        for target, record in records:
            if "skipped" in record:
                self._skip(target, record["skipped"])
            else:
                self.written += 1
                yield target, record
        require(not self.targets or self.skipped < len(self.targets), "None of the images could be read.")

    def _skip(self, target: Target, reason: str) -> None:
        warn(f"Skipped {target.path}: {reason}.")
        self.skipped += 1


def record_of(result: CaptionResult) -> Record:
    record = caption_record(result.captions)
    if result.confidences:
        record["confidence"] = result.confidences[0]
        for caption, confidence in zip(record.get("captions", []), result.confidences, strict=False):
            caption["confidence"] = confidence
    return record


def _picture_paths(targets: Sequence[Target], folder: Path) -> dict[Target, Path]:
    """`cat.png` for `cat.jpg`. A hash is added where images share a name, or lie in `folder` themselves."""
    require(folder.is_dir() or not folder.exists(), f"--explain {folder}: is a file. Give a folder's name.")
    stems = Counter(Path(target.path).stem.lower() for target in targets)
    paths = {}
    for target in targets:
        path = Path(target.path)
        ambiguous = stems[path.stem.lower()] > 1 or path.resolve().parent == folder.resolve()
        paths[target] = folder / (f"{path.stem}-{digest(target.path, 6)}.png" if ambiguous else f"{path.stem}.png")
    return paths
