"""Says how a data set was read, so that a wrong reading shows before any time is spent on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..core.errors import short_list
from ..text.markers import common_markers
from .entries import Entry, Part

_GLUED = re.compile(r"""\[["'].*["'][\s,.]+["']""")
_LONGEST_SAMPLE = 120


def summarise_reading(parts: Sequence[Part], images: Sequence[Entry], split_from: Sequence[str]) -> list[str]:
    files = defaultdict(list)
    for part in parts:
        if not part.is_list:
            files[_reading_of(part)].append(part.path.name)
    lines = [f"Captions: {short_list(names)} ({reading})." for reading, names in files.items()]
    counts = Counter(image.split for image in images)
    sizes = ", ".join(f"{counts[split]:,} {split}" for split in ("train", "val", "test"))
    lines.append(f"Split: {sizes}" + (f", from {' and '.join(split_from)}." if split_from else "."))
    spare = next((part for part in parts if part.columns and part.columns.like_split and not part.columns.split), None)
    if spare and spare.columns:
        name = spare.columns.like_split
        lines.append(
            f'Passed over "{name}" in {spare.path.name}, which looks like a split: --split-column "{name}" takes it.'
        )
    captioned = [image for image in images if image.captions]
    for image in dict.fromkeys(captioned[:1] + captioned[-1:]):
        lines.append(f'Sample: {image.file}: "{_shortened(image.captions[0])}"')
    return lines + _doubts(captioned)


def _reading_of(part: Part) -> str:
    facts = [part.format]
    if part.encoding:
        facts.append(part.encoding.upper() if part.encoding.startswith("utf") else part.encoding)
    if columns := part.columns:
        named = {"names": [columns.image], "captions": columns.captions, "groups": [columns.group]}
        facts += [f"{role} from {_quoted(names)}" for role, names in named.items() if _are_written(names)]
        if columns.unused:
            facts.append(f"not {_quoted(columns.unused)}, which --caption-column could choose")
    return "; ".join(facts)


def _doubts(images: Sequence[Entry]) -> list[str]:
    """What is legal but seldom meant."""
    firsts = [image.captions[0] for image in images]
    if len(firsts) < 5:
        return []
    doubts = []
    text, count = Counter(firsts).most_common(1)[0]
    if count >= 0.8 * len(firsts):
        doubts.append(
            f'{count:,} of {len(firsts):,} images have one and the same caption, "{_shortened(text)}". '
            "If that is an instruction or a label, name the captions with --caption-column."
        )
    if markers := common_markers(firsts):
        doubts.append(
            f"The captions hold marker words such as {markers[0]}, which will be learnt as words. Remove them."
        )
    if glued := [image.file for image in images if _GLUED.match(image.captions[0])]:
        doubts.append(
            f"The caption of {short_list(glued, 3)} looks like a list that cannot be read. Give each its own row."
        )
    return doubts


def _are_written(names: Sequence[str]) -> bool:
    """A format puts brackets around a name of its own, where the file has none."""
    return bool(names) and all(name and not name.startswith("(") for name in names)


def _quoted(names: Sequence[str]) -> str:
    return short_list(f'"{name}"' for name in names)


def _shortened(caption: str) -> str:
    caption = " ".join(caption.split())
    return caption if len(caption) <= _LONGEST_SAMPLE else caption[:_LONGEST_SAMPLE] + "..."
