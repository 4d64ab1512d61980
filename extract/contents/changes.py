"""What a command changes in a store, in numbers and in words."""

from collections import Counter
from dataclasses import dataclass, field

from ...core.errors import short_list
from ...core.store.records import ImageRecord
from ...dataset.entries import counted


@dataclass
class Changes:
    added: list[ImageRecord] = field(default_factory=list)
    removed: list[ImageRecord] = field(default_factory=list)
    moved: list[ImageRecord] = field(default_factory=list)  # to another split
    renamed: list[ImageRecord] = field(default_factory=list)
    replaced: list[ImageRecord] = field(default_factory=list)  # their files have other content
    captioned: list[ImageRecord] = field(default_factory=list)  # they had no captions
    recaptioned: list[ImageRecord] = field(default_factory=list)
    lost_captions: list[ImageRecord] = field(default_factory=list)  # they have fewer than before
    kept_captions: list[ImageRecord] = field(default_factory=list)  # against other ones that the batch has
    kept_reviews: list[ImageRecord] = field(default_factory=list)  # against an older review
    kept_splits: list[ImageRecord] = field(default_factory=list)  # against another one that the batch states
    unused_captions: list[ImageRecord] = field(default_factory=list)  # a model's, for an image that is held out

    def counts(self) -> dict[str, int]:
        return {name: len(records) for name, records in vars(self).items()}

    def describe(self, *, done: bool) -> list[str]:
        """One line for each kind of change that is `done`, or would be."""
        verbs = {
            "added": ("Added", "add", "{}"),
            "removed": ("Removed", "remove", "{}"),
            "moved": ("Moved", "move", "{} to another split"),
            "renamed": ("Recorded", "record", "a new name or folder for {}"),
            "replaced": ("Replaced", "replace", "{} whose file has changed"),
            "captioned": ("Captioned", "caption", "{} that had no caption"),
            "recaptioned": ("Replaced", "replace", "the captions of {}"),
            "lost_captions": ("Removed", "remove", "captions of {}"),
            "kept_captions": ("Kept", "keep", "the captions that a person gave {}"),
            "kept_reviews": ("Kept", "keep", "the newer corrections of {}"),
            "kept_splits": ("Kept", "keep", "the split of {}, although this batch states another"),
            "unused_captions": (
                "Left out",
                "leave out",
                "a model's captions of {} whose group is held out",
            ),
        }
        lines = []
        for name, (past, infinitive, what) in verbs.items():
            if records := getattr(self, name):
                verb = past if done else f"Would {infinitive}"
                files = short_list((record.file for record in records), 3)
                lines.append(f"{verb} {what.format(counted(len(records), 'image'))}: {files}.")
        if self.moved:
            targets = Counter(record.split or "unlabelled" for record in self.moved)
            lines.append(f"Moves: {', '.join(f'{count:,} to {split}' for split, count in sorted(targets.items()))}.")
        return lines or [f"No image, caption or split {'has changed' if done else 'would change'}."]
