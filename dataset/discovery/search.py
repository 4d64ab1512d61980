"""Picks, among all the files under a folder, the annotations of its images.

Which file wins:

1. Karpathy's file, which is then used alone.
2. Otherwise every file that is labelled as captions, by its format or its header, and the text files beside the images.
3. Only if those hold no caption that a person wrote or checked: any other file that captions these images.

Files of one step are merged, and two that give one image different captions stop the command.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...core.errors import CapError, short_list
from ...core.text_files import WrongCodePage
from ..entries import Part, cell_text, counted
from ..folders import Folder, below
from ..formats import karpathy
from ..names import SUFFIX_PATTERN, folded, is_image, split_named, split_of_file, tidy
from ..packed import is_packed
from ..parsing.cells import names_in, plain
from ..parsing.columns import MissingColumn, caption_columns, prose_columns
from ..parsing.file import AnnotationFile, Fit
from ..reading import Reader, as_list
from ..settings import DEFAULTS
from . import embedded
from .candidates import USUAL_SUFFIXES, Candidate, find_candidates
from .choosing import about_these_images, choose_karpathy, is_persons, refuse_rivals, supplement
from .sidecars import SidecarReader, find_sidecars, subject


def discover(folder: Folder, images: Folder | None, reader: Reader) -> tuple[list[Part], list[str]]:
    """The captions and split lists to use, none if the folder has no captions; and the files passed over, with why."""
    search = _Search(folder, images, reader)
    parts = search.find_captions()
    has_own_split = parts and parts[0].format == karpathy.NAME and parts[0].entries[0].split
    if parts and not has_own_split:
        parts += search.find_splits(parts)
        refuse_rivals([part for part in parts if not part.is_list])
    return parts, search.describe_unused(parts)


def not_named(folder: Folder, named: Iterable[Path]) -> list[str]:
    """Tells of the files that a search would have looked at, where the user named others."""
    subjects = set(map(subject, folder.images))
    named = set(named)
    usual = [file for file in folder.files if file.lower().endswith(USUAL_SUFFIXES)]
    others = [file for file in usual if subject(file) not in subjects and folder.root / file not in named]
    return [f"Passed over {short_list(others, 10)}: --annotations does not name them."] if others else []


class _Search:
    """Reads each candidate at most once, and remembers what came of it."""

    def __init__(self, folder: Folder, images: Folder | None, reader: Reader) -> None:
        self._folder = folder
        self._images = images  # None where the images are not needed, and may be absent
        self._pictured = images or folder
        self._reader = reader
        self._parts: dict[Path, Part] = {}
        self._errors: dict[Path, CapError] = {}
        sidecars = find_sidecars(list(self._pictured.files))
        paired = {file for files in sidecars.values() for file in files.values()}
        self._candidates = list(find_candidates(folder, self._pictured.images, paired, reader.settings))
        taken = {candidate.path for candidate in self._candidates}
        self._sidecars = {
            image: files
            for image, files in sidecars.items()
            if not any(self._pictured.root / file in taken for file in files.values())
        }

    def find_captions(self) -> list[Part]:
        if plain(self._reader.settings.caption_column or "") == embedded.COLUMN and (parts := self._read_embedded()):
            return parts
        found = self._relevant(self._read(candidate for candidate in self._candidates if candidate.is_karpathys))
        if found:
            return [choose_karpathy(found, self._images, self._folder.root)]
        found = self._relevant(self._read_labelled())
        if not any(entry.captions for part in found for entry in part.entries):
            found = self._relevant(self._read_all())
        self._raise_if_captions_failed(found)
        # Where nothing fits, the caller says which images the files lack.
        found = found or [part for part in self._parts.values() if self._is_meant_as_captions(part)]
        if not found and self._reader.settings.column_flags:
            lacking = [error for error in self._errors.values() if isinstance(error, MissingColumn)]
            raise next(iter(lacking), CapError(f"{self._folder.root}: no file has the columns that the flags name."))
        return supplement(found, self._images)

    def find_splits(self, captions: list[Part]) -> list[Part]:
        """The split lists, and any other files that are named after a split."""
        used = {part.path for part in captions}
        others = self._read(
            candidate
            for candidate in self._candidates
            if candidate.path not in used and candidate.path.suffix.lower() in USUAL_SUFFIXES
            if candidate.is_list or candidate.fit >= Fit.MAYBE or split_of_file(candidate.path)
        )
        lists = [part for part in others if part.is_list]
        named = [part for part in others if not part.is_list and split_named(part.path.stem)]
        named = [part for part in named if self._pictured.count(part)]
        # `val.csv` holds the captions of other images, or else lists a split, perhaps with labels.
        captioned = {entry.file for part in captions for entry in part.entries}
        further = [part for part in named if captioned.isdisjoint(entry.file for entry in part.entries)]
        has_split = any(part.hint or part.entries[0].split for part in captions)
        if further or has_split or "train" not in {part.hint for part in named}:
            return further + lists
        return [as_list(part, part.hint) for part in named if part.hint] + lists

    def describe_unused(self, parts: list[Part]) -> list[str]:
        used = {part.path for part in parts}
        unused = defaultdict(list)
        for candidate in self._candidates:
            if candidate.path not in used:
                name = candidate.path.relative_to(self._folder.root).as_posix()
                unused[self._why_unused(candidate, parts)].append(name)
        root = self._pictured.root
        if root not in used and len(self._sidecars) > 1:
            files = [file for files in self._sidecars.values() for file in files.values()]
            names = f"{counted(len(files), 'file')} named after images ({short_list(files, 2)})"
            unused[self._why_unused(Candidate(root, Fit.MAYBE), parts)].append(names)
        notices = [f"Passed over {short_list(names, 10)}: {reason}" for reason, names in unused.items()]
        return notices if parts else notices + embedded.point_to_embedded(root, self._pictured.images)

    def _read_labelled(self) -> list[Part]:
        parts = self._read(candidate for candidate in self._candidates if candidate.is_labelled)
        binary = self._read(candidate for candidate in self._candidates if candidate.is_binary)
        parts += [part for part in binary if is_packed(part.path) or self._has_usual_header(part)]
        has_text = any(files.keys() - {"json"} for files in self._sidecars.values())
        return parts + (self._read_sidecars(must_succeed=True) if has_text else [])

    def _read_all(self) -> list[Part]:
        parts = self._read(candidate for candidate in self._candidates if candidate.fit != Fit.NO)
        return parts + self._read_sidecars(must_succeed=False)

    def _has_usual_header(self, part: Part) -> bool:
        return bool(part.columns and caption_columns(part.columns.captions, self._reader.settings))

    def _read(self, candidates: Iterable[Candidate]) -> list[Part]:
        parts = []
        for candidate in candidates:
            path = candidate.path
            if path not in self._parts and path not in self._errors:
                try:
                    part = self._reader.part(path, self._folder.root, searching=True)
                except CapError as error:
                    self._fail(path, error, must_succeed=candidate.is_labelled)
                else:
                    self._parts[path] = self._images.locate(part) if self._images else part
            if path in self._parts:
                parts.append(self._parts[path])
        return parts

    def _read_sidecars(self, *, must_succeed: bool) -> list[Part]:
        root = self._pictured.root
        if self._sidecars and root not in self._parts and root not in self._errors:
            try:
                read = SidecarReader(root, self._sidecars).read
                self._parts[root] = self._reader.part_of_folder(root, "a file beside each image", read)
            except CapError as error:
                self._fail(root, error, must_succeed=must_succeed)
        return [self._parts[root]] if root in self._parts and self._parts[root].has_text else []

    def _read_embedded(self) -> list[Part]:
        root = self._pictured.root
        part = self._reader.part_of_folder(
            root, "the images' metadata", lambda settings: embedded.read_embedded(root, self._pictured.images, settings)
        )
        return [part] if part.entries else []

    def _fail(self, path: Path, error: CapError, *, must_succeed: bool) -> None:
        """A flag may mean another file. Any other fault in a labelled file has to be fixed."""
        if must_succeed and not (isinstance(error, MissingColumn) and error.name):
            raise error
        self._errors[path] = error

    def _relevant(self, parts: list[Part]) -> list[Part]:
        return about_these_images([part for part in parts if not part.is_list], self._images)

    def _raise_if_captions_failed(self, found: list[Part]) -> None:
        """A file that seems to hold captions is not passed over if it is the only one, or one of a series."""
        fits = {candidate.path: candidate.fit for candidate in self._candidates}
        for path, error in self._errors.items():
            if any(map(is_persons, found)) and not is_packed(path) and not split_named(path.stem):
                continue
            if isinstance(error, MissingColumn):
                seems_captions = self._has_text_about_images(error) or self._holds_images(path)
            elif isinstance(error, WrongCodePage):
                seems_captions = path.is_dir() or re.search(SUFFIX_PATTERN, AnnotationFile(path, DEFAULTS).sample)
            else:
                seems_captions = self._holds_images(path) or (fits.get(path, Fit.NO) >= Fit.MAYBE and not found)
            if seems_captions:
                raise error

    def _holds_images(self, path: Path) -> bool:
        inside = f"{below(path, self._pictured.root)}/"
        return is_packed(path) and any(image.startswith(inside) for image in self._pictured.images)

    def _has_text_about_images(self, error: MissingColumn) -> bool:
        rows = error.rows[:100]
        if not prose_columns(list({name for row in rows for name in row}), rows):
            return False
        subjects = set(map(subject, self._pictured.images))
        names = (tidy(cell_text(names_in(cell)[0])) for row in rows for cell in row.values())
        return any((subject(name) if is_image(name) else folded(name)) in subjects for name in names)

    def _is_meant_as_captions(self, part: Part) -> bool:
        if not part.entries or part.is_list or part.path == self._pictured.root:
            return False
        is_labelled = any(candidate.path == part.path and candidate.is_labelled for candidate in self._candidates)
        return is_labelled or is_image(part.entries[0].written)

    def _why_unused(self, candidate: Candidate, used: Sequence[Part]) -> str:
        part = self._parts.get(candidate.path)
        if error := self._errors.get(candidate.path):
            return str(error).removeprefix(str(candidate.path)).lstrip(":, ")
        if candidate.fit == Fit.NO:
            return "not in a format that is read. Unpack it, or save it as CSV."
        if part and part.is_list:
            return f"{used[0].path.name} has its own split." if used else "a split list, but there are no captions."
        if part and not part.has_text:
            return "no captions there."
        if not used or (part and not self._relevant([part])):
            return "no captions of the images that are here."
        choice = "--caption-column" if candidate.path == self._pictured.root else "--annotations"
        return f"the captions in {used[0].path.name} come first. {choice} chooses otherwise."
