"""`cap caption`: any number of photographs, in flat memory, going on after a kill."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..core.console import Progress, notice
from ..core.errors import require
from ..core.files import checksum, digest
from ..core.outputs import check_output, remove_drafts, write_output
from ..dataset.packed import container_of
from ..evaluate.runs import caption_record
from ..vision.images import UnreadableImage, load_image
from .caption_files import Record, Records, write_records
from .journal import journal_of
from .pipeline import Captioned, Pipeline
from .targets import Target

SIDECARS = ("txt", ".txt", "*.txt")


class Bulk:
    def __init__(
        self,
        pipeline: Pipeline,
        targets: Sequence[Target],
        *,
        explain: Path | None = None,
        confidence: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.pipeline, self.targets = pipeline, targets
        self.explain, self.confidence, self.overwrite = explain, confidence, overwrite
        self.written = self.skipped = 0
        self._pictures = _picture_paths(targets, explain) if explain else {}
        for picture in self._pictures.values():
            check_output(picture, overwrite)

    def records(self) -> Records:
        return self._readable(pair for chunk in self._caption(self.targets) for pair in chunk)

    def to_file(self, out: Path, *, is_part: bool = False) -> None:
        """Finished captions go into a journal beside `out`, from which `out` is written at the end."""
        settings = self.pipeline.settings
        weights = [checksum(run.weights_path(settings.phase)) for run in self.pipeline.runs]
        job = digest([weights, repr(settings), str(self.explain), self.confidence])
        keys = {target: digest([job, target.stamp()], 24) for target in self.targets}
        with journal_of(out) as journal:
            remove_drafts(out)
            for chunk in self._caption([target for target, key in keys.items() if journal.get(key) is None]):
                journal.add((keys[target], record) for target, record in chunk)
            records = self._readable((target, journal.get(key)) for target, key in keys.items())
            write_records(out, records, overwrite=self.overwrite, is_part=is_part)

    def to_sidecars(self) -> None:
        """Writes `photo.txt` beside `photo.jpg`, and the confidence into `photo.confidence`."""
        for target in self.targets:
            packed = container_of(target.path)
            require(not packed, f"{packed}: no .txt file can be put inside it. Give --out a .jsonl or .csv file.")
        pending = [target for target in self.targets if self.overwrite or not _sidecar(target).exists()]
        if kept := len(self.targets) - len(pending):
            notice(f"{kept:,} photographs keep the .txt file that they have; --overwrite replaces them.")
        taken: set[Path] = set()
        for target, record in self._readable(pair for chunk in self._caption(pending) for pair in chunk):
            sidecar = _sidecar(target)
            if sidecar in taken:
                notice(f"Skipped {target.path}: {sidecar.name} belongs to another photograph of that name.")
                self.written, self.skipped = self.written - 1, self.skipped + 1
                continue
            if self.confidence:
                write_output(sidecar.with_suffix(".confidence"), f"{record['confidence']}\n".encode(), self.overwrite)
            write_output(sidecar, f"{record['caption']}\n".encode(), self.overwrite)
            taken.add(sidecar)

    def _caption(self, targets: Sequence[Target]) -> Generator[list[tuple[Target, Record]]]:
        """Yields the pipeline's chunks. The record of an unreadable photograph holds only why it was `skipped`."""
        paths = (target.path for target in targets)
        results = self.pipeline.stream(paths, explain=bool(self.explain), confidence=self.confidence)
        pairs = zip(targets, results, strict=True)
        with Progress("captioning", len(self.targets), done=len(self.targets) - len(targets)) as progress:
            while chunk := list(islice(pairs, self.pipeline.chunk_size)):
                yield [(target, self._finish(target, result)) for target, result in chunk]
                progress.advance(len(chunk))

    def _finish(self, target: Target, result: Captioned | UnreadableImage) -> Record:
        if isinstance(result, UnreadableImage):
            return {"skipped": result.reason}
        if result.explanation:
            from .explain.pictures import draw_explanation  # matplotlib is slow to import

            picture = draw_explanation(load_image(target.path), result.explanation)
            write_output(self._pictures[target], picture, self.overwrite)
        record = caption_record(result.captions)
        if result.confidences:
            record["confidence"] = result.confidences[0]
            for each, confidence in zip(record.get("captions", []), result.confidences, strict=False):
                each["confidence"] = confidence
        return record

    def _readable(self, records: Records) -> Iterator[tuple[Target, Record]]:
        for target, record in records:
            if "skipped" in record:
                notice(f"Skipped {target.path}: {record['skipped']}.")
                self.skipped += 1
            else:
                self.written += 1
                yield target, record
        require(self.skipped < len(self.targets), "None of the photographs could be read.")


def _sidecar(target: Target) -> Path:
    return Path(target.path).with_suffix(".txt")


def _picture_paths(targets: Sequence[Target], folder: Path) -> dict[Target, Path]:
    """`cat.png` for `cat.jpg`. A hash is added where photographs share a name, or lie in `folder` themselves."""
    require(folder.is_dir() or not folder.exists(), f"--explain {folder}: is a file. Give a folder's name.")
    stems = Counter(Path(target.path).stem.lower() for target in targets)
    paths = {}
    for target in targets:
        path = Path(target.path)
        ambiguous = stems[path.stem.lower()] > 1 or path.resolve().parent == folder.resolve()
        paths[target] = folder / (f"{path.stem}-{digest(target.path, 6)}.png" if ambiguous else f"{path.stem}.png")
    return paths
