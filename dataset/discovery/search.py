"""Picks, among all the files under a folder, the annotations that belong to its images."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...core.errors import CapError, require, short_list
from ..entries import Part, counted
from ..folders import Folder
from ..formats import karpathy
from ..merging import caption_key
from ..names import coco_id, is_image, split_named
from ..packed import is_packed
from ..parsing.checks import collect
from ..parsing.columns import MissingColumn
from ..reading import Reader, as_list
from .candidates import USUAL_SUFFIXES, Candidate, Rank, find_candidates
from .sidecars import read_sidecars, subject


def discover(folder: Folder, images: Folder | None, reader: Reader) -> tuple[list[Part], list[str]]:
    """The captions and split lists to use, none if the folder has no captions; and the files passed over, with why."""
    search = _Search(folder, images, reader)
    kept = search.captions()
    if kept and not (kept[0].format == karpathy.NAME and kept[0].entries[0].split):
        kept += search.splits(kept)
        _refuse_rivals([part for part in kept if not part.is_list])
    return kept, search.passed_over(kept)


class _Search:
    """Reads each candidate at most once, and remembers what came of it."""

    def __init__(self, folder: Folder, images: Folder | None, reader: Reader) -> None:
        self.folder, self.images, self.reader = folder, images, reader
        self.pictured = images or folder
        self.candidates = list(find_candidates(folder, self.pictured, reader.settings))
        self.parts: dict[Path, Part] = {}
        self.errors: dict[Path, CapError] = {}

    def captions(self) -> list[Part]:
        kept: list[Part] = []
        for rank in list(Rank)[: Rank.UNREAD]:
            found = self._read(each for each in self.candidates if each.rank == rank)
            found = _sidecars(self.pictured, self.reader) if rank == Rank.SIDECARS else found
            if kept := _belonging([part for part in found if not part.is_list], self.images, self.folder):
                break
        for each in self.candidates:
            one_of_several = is_packed(each.path) or split_named(each.path.stem)
            if each.path in self.errors and each.has_captions and (one_of_several or not kept):
                raise self.errors[each.path]
        if not kept:  # the caller says which images these lack
            sure = {each.path for each in self.candidates if each.rank <= Rank.SURE}
            kept = [part for part in self.parts.values() if _names_images(part, part.path in sure)]
        if not kept and self.reader.settings.column_flags:
            lacking = [error for error in self.errors.values() if isinstance(error, MissingColumn)]
            raise (
                lacking[0] if lacking else CapError(f"{self.folder.root}: no file has the columns that the flags name.")
            )
        return kept

    def splits(self, kept: list[Part]) -> list[Part]:
        """The split lists, and the files of single splits that ranked below those `kept`."""
        used = {part.path for part in kept}
        others = [each for each in self.candidates if each.path not in used]
        named = self._read(each for each in others if each.rank == Rank.UNSURE and split_named(each.path.stem))
        lists = [part for part in self._read(each for each in others if each.has_splits) if part.is_list]
        return _named_after_splits(named, kept, self.pictured) + lists

    def passed_over(self, kept: list[Part]) -> list[str]:
        used, unused = {part.path for part in kept}, defaultdict(list)
        for each in self.candidates:
            if each.path not in used:
                reason = _reason(each, self.parts.get(each.path), self.errors.get(each.path), kept)
                unused[reason].append(each.path.relative_to(self.folder.root).as_posix())
        notices = [f"Passed over {short_list(names, 10)}: {reason}" for reason, names in unused.items()]
        return notices + _unread_companions(self.pictured, self.pictured.root in used)

    def _read(self, candidates: Iterable[Candidate]) -> list[Part]:
        found = []
        for each in candidates:
            if each.path not in self.parts and each.path not in self.errors:
                try:
                    part = self.reader.part(each.path, self.folder.root, searching=True)
                except CapError as error:
                    # A flag may mean another file. Any other fault in a sure file must be mended.
                    if each.rank <= Rank.SURE and not (isinstance(error, MissingColumn) and error.name):
                        raise
                    self.errors[each.path] = error
                else:
                    self.parts[each.path] = self.images.locate(part) if self.images else part
            if each.path in self.parts:
                found.append(self.parts[each.path])
        return found


def _sidecars(images: Folder, reader: Reader) -> list[Part]:
    if reader.settings.caption_column:
        return []
    records = read_sidecars(images.root, list(images.files), reader.settings.encoding)
    part = collect(images.root, "a text file for each image", records)
    return [part] if part.has_text else []


def _belonging(parts: list[Part], images: Folder | None, folder: Folder) -> list[Part]:
    """Drops files about images that are not here, as COCO's archives have for other years and splits."""
    if len(parts) > 1 and parts[0].format == karpathy.NAME:  # his archive holds three data sets
        if images:
            parts = [max(parts, key=images.count)]
        else:
            named = [part for part in parts if part.path.stem.removeprefix("dataset_") in folder.root.name.lower()]
            problem = f"{folder.root}: holds several data sets ({short_list(part.path.name for part in parts)})."
            require(len(named) == 1, f"{problem} Name one with --annotations.")
            parts = named
    if images is None:
        return [part for part in parts if part.has_text]

    def belongs(part: Part) -> bool:
        # In any prose, a line's first word may happen to be an image's name.
        by_chance = 0 if part.columns or _names_images(part, False) else min(len(part.entries) // 2, 3)
        return images.count(part) > by_chance

    def same_year(part: Part) -> bool:
        return any(e.file in images.files and coco_id(e.file) == coco_id(e.written) for e in part.entries)

    parts = list(filter(belongs, parts))
    return list(filter(same_year, parts)) or parts


def _named_after_splits(parts: list[Part], kept: list[Part], images: Folder) -> list[Part]:
    """`val.csv` beside the captions holds those of other images, or else lists a split, with labels perhaps."""
    captioned = {entry.file for part in kept for entry in part.entries}
    parts = [part for part in parts if not part.is_list and images.count(part)]
    further = [part for part in parts if captioned.isdisjoint(entry.file for entry in part.entries)]
    has_split = any(part.hint or part.entries[0].split for part in kept)
    if further or has_split or "train" not in {part.hint for part in parts}:
        return further
    return [as_list(part, part.hint) for part in parts if part.hint]


def _names_images(part: Part, sure: bool) -> bool:
    return bool(part.entries) and not part.is_list and (sure or is_image(part.entries[0].written))


def _refuse_rivals(parts: list[Part]) -> None:
    """Two files with different captions for the same images are versions, and merging them would hide that."""
    first: dict[str, tuple[Part, list[str]]] = {}
    for part in parts if len(parts) > 1 else ():
        captions: dict[str, list[str]] = defaultdict(list)
        for entry in filter(lambda entry: entry.captions, part.entries):
            captions[entry.file] += entry.captions
        # Files of different splits are left to the check for one image in two splits.
        shared = [file for file in captions if file in first and first[file][0].hint in (None, part.hint)]
        differing = [
            file for file in shared if set(map(caption_key, captions[file])) != set(map(caption_key, first[file][1]))
        ]
        if len(differing) > len(shared) / 1000:  # published copies of one data set differ in a few captions
            raise CapError(
                f"{first[differing[0]][0].path} and {part.path.name} give different captions for "
                f"{short_list(differing, 3)}. Name the file to use with --annotations, or both to merge them."
            )
        for file, given in captions.items():
            first.setdefault(file, (part, given))


def _reason(candidate: Candidate, part: Part | None, error: CapError | None, kept: list[Part]) -> str:
    if error:
        return str(error).removeprefix(str(candidate.path)).lstrip(":, ")
    if candidate.rank == Rank.UNREAD:
        return "not in a format that is read. Unpack it, or save it as CSV."
    if part is None:
        return f"the captions in {kept[0].path.name} come first. --annotations chooses otherwise."
    if part.is_list:
        return "a split list, but there are no captions." if not kept else f"{kept[0].path.name} has its own split."
    return "no captions of the images that are here." if part.entries else "no captions there."


def _unread_companions(images: Folder, sidecars_used: bool) -> list[str]:
    """Files that each belong to one image, and may hold its caption."""
    endings = (".json", ".xml") if sidecars_used else (".json", ".xml", ".txt", ".caption")
    files = [file for file in images.files if file.lower().endswith(endings)]
    subjects = set(map(subject, images.images if files else ()))
    files = [file for file in files if subject(file) in subjects]
    if len(files) < 2:
        return []
    why = "only text files with words are read so, and only where no other file has the captions."
    return [f"Passed over {counted(len(files), 'file')} named after images ({short_list(files, 2)}): {why}"]


def not_named(folder: Folder, named: Iterable[Path]) -> list[str]:
    """Tells of the files that a search would have looked at, where the user named others."""
    subjects, named = set(map(subject, folder.images)), set(named)
    usual = [file for file in folder.files if file.lower().endswith(tuple(USUAL_SUFFIXES))]
    others = [file for file in usual if subject(file) not in subjects and folder.root / file not in named]
    return [f"Passed over {short_list(others, 10)}: --annotations does not name them."] if others else []
