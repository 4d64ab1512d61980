"""Says how a data set was read, so that a wrong reading shows before any time is spent on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..core.errors import shell_command, short_list
from .entries import Entry, Part
from .folders import Folder
from .names import match_names

_GLUED = re.compile(r"""\[["'].*["'][\s,.]+["']""")
_LONGEST_SAMPLE = 120
_TRIED_ROWS = 20


def summarise_reading(parts: Sequence[Part], images: Sequence[Entry]) -> list[str]:
    files = defaultdict(list)
    for part in parts:
        if not part.is_list:
            files[_describe_reading(part)].append(part.path.name)
    lines = [f"Captions: {short_list(names)} ({reading})." for reading, names in files.items()]
    for part in parts:
        if part.columns and part.columns.like_split and not part.columns.split:
            name = part.columns.like_split
            flag = shell_command("--split-column", name)
            lines.append(f'Passed over "{name}" in {part.path.name}, which looks like a split: {flag} takes it.')
            break
    captioned = [image for image in images if image.captions]
    samples = captioned[:1] + captioned[1:][-1:]
    lines += [f'Sample: {image.file}: "{_shorten(image.captions[0])}"' for image in samples]
    return lines + _describe_doubts(captioned)


def other_name_columns(parts: Sequence[Part], folder: Folder | None) -> str:
    """For a message that images are missing: a sentence about another column that does name them, if there is one."""
    for part in parts:
        entries = part.entries[:_TRIED_ROWS]
        for column in entries[0].columns if folder and entries else ():
            names = [entry.columns.get(column, "") for entry in entries]
            fitting = sum(len(rows) == 1 for rows in match_names(names, folder.images)) if folder else 0
            if 2 * fitting > len(names) and len(set(names)) > len(names) / 2:
                return f' The column "{column}" does name them: give {shell_command("--image-column", column)}.'
    return ""


def _describe_reading(part: Part) -> str:
    facts = [part.format]
    if part.encoding:
        facts.append(part.encoding.upper() if part.encoding.startswith("utf") else part.encoding)
    if columns := part.columns:
        named = {"names": [columns.image], "captions": columns.captions, "groups": [columns.group]}
        facts += [f"{role} from {_quote(names)}" for role, names in named.items() if _are_written(names)]
        if columns.unused:
            facts.append(f"not {_quote(columns.unused)}, which --caption-column could choose")
    return "; ".join(facts)


def _describe_doubts(images: Sequence[Entry]) -> list[str]:
    """What is legal but seldom meant."""
    firsts = [image.captions[0] for image in images]
    if len(firsts) < 5:
        return []
    doubts = []
    text, count = Counter(firsts).most_common(1)[0]
    if count >= 0.8 * len(firsts):
        doubts.append(
            f'{count:,} of {len(firsts):,} images have one and the same caption, "{_shorten(text)}". '
            "If that is an instruction or a label, name the captions with --caption-column."
        )
    if glued := [image.file for image in images if _GLUED.match(image.captions[0])]:
        doubts.append(
            f"The caption of {short_list(glued, 3)} looks like a list that cannot be read. Give each its own row."
        )
    return doubts


def _are_written(names: Sequence[str]) -> bool:
    """A format puts brackets around a name of its own, where the file has none."""
    return bool(names) and all(name and not name.startswith("(") for name in names)


def _quote(names: Sequence[str]) -> str:
    return short_list(f'"{name}"' for name in names)


def _shorten(caption: str) -> str:
    caption = " ".join(caption.split())
    return caption if len(caption) <= _LONGEST_SAMPLE else caption[:_LONGEST_SAMPLE] + "..."
