"""Gives a split to the images that need one. An image that has a split keeps it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...core.errors import require
from ...core.store.index import HELD_OUT, Source
from ...core.store.records import ImageRecord
from ...dataset import DatasetSettings
from ...dataset.splits import stable_fraction
from .groups import Group

_SHARE = 0.05  # of val, and of test
_SMALL_SET_IMAGES = 30  # for each of val and test, since fewer give no steady score
_SMALL_SET_SHARE = 0.15


@dataclass(frozen=True)
class SplitRule:
    """How one source's images are split."""

    own: frozenset[str]  # the held-out splits that its data has
    shares: Mapping[str, float | None]  # of the others; None is the default, which gives small sets more
    carves: bool  # whether the others are taken from the images that the data puts in train

    @classmethod
    def of(cls, number: int, sources: Sequence[Source], records: Sequence[ImageRecord]) -> "SplitRule":
        mentioned = [record for record in records if record.present and number in record.mentions]
        splits = [record.mentions[number].split for record in mentioned]
        stated = Counter(split for split in splits if split)
        unstated = sum(record.has_references and not split for record, split in zip(mentioned, splits, strict=True))
        # A few rows with a split do not make a table without one into a table with one.
        has_split = stated.total() > unstated
        enough = 1 if has_split else max(2, _SHARE / 2 * (stated.total() + unstated))
        own = frozenset(split for split in HELD_OUT if stated[split] >= enough)
        own_flags = sources[number].flags or {}
        flags = (sources[0].flags or {}) | own_flags
        shares = {split: 0 if split in own else flags.get(f"{split}_share") for split in HELD_OUT}
        if has_split and shares["test"] is None:
            shares["test"] = 0
        asked = any(f"{split}_share" in own_flags for split in HELD_OUT)
        needs_val = not any(record.present and record.split == "val" for record in records)
        return cls(own, shares, carves=has_split and (number == 0 or asked or needs_val))

    def check(self, settings: DatasetSettings) -> None:
        for split, share in (("val", settings.val_share), ("test", settings.test_share)):
            problem = f"--{split}-share: the data has a {split} split of its own, which is kept. Leave the flag out."
            require(share is None or split not in self.own, problem)
        held_out = sum(_SHARE if share is None else share for share in self.shares.values())
        require(held_out < 1, "--val-share and --test-share leave nothing to train on. Keep their sum below 1.")

    def may_hold_out(self, split: str | None) -> bool:
        """Whether an image that the data puts in train may be in `split` all the same."""
        return self.carves and split in HELD_OUT and split not in self.own


def assign_splits(
    records: Sequence[ImageRecord],
    groups: Sequence[Group],
    sources: Sequence[Source],
    inherited: Mapping[ImageRecord, str | None],
) -> None:
    """An image takes the stated split, else its group's, else the one it `inherited`, else one that is drawn."""
    waiting = [record for record in records if record.present and record.split is None]
    for record in waiting:
        if record.stated_split in HELD_OUT:
            record.split = record.stated_split
    waiting = [record for record in waiting if record.split is None and record.has_references]
    for author in sorted({record.author for record in waiting}):
        rule = SplitRule.of(author, sources, records)
        own = [record for record in waiting if record.author == author]
        for record in own:
            if record.stated_split and not rule.carves:
                record.split = "train"
        unplaced = {record for record in own if record.split is None}
        pool = []
        for group in groups:
            members = [record for record in group if record in unplaced]
            if members and not _follow_group(members, group, inherited, rule):
                pool.append(members)
        _draw(pool, rule, Counter(record.split for record in records if record.present and record.has_references))
    for group in groups:
        _place_machine_captions(group)


def _follow_group(members: Group, group: Group, inherited: Mapping[ImageRecord, str | None], rule: SplitRule) -> bool:
    """Gives `members` the split of their `group`, if it has one."""
    # The data's own split may tear a group. Then an identical file decides, and a held-out image before others.
    placed = sorted((record for record in group if record.split), key=lambda record: record.split == "train")
    splits = [record.split for record in placed] or [inherited[record] for record in group if inherited.get(record)]
    if not splits:
        return False
    by_checksum = {record.checksum: record.split for record in reversed(placed)}
    for record in members:
        split = by_checksum.get(record.checksum, splits[0])
        record.split = split if not record.stated_split or rule.may_hold_out(split) else "train"
    return True


def _draw(pool: list[Group], rule: SplitRule, counts: Counter[str | None]) -> None:
    """Fills val from one end of a fixed order and test from the other, so a larger share keeps what a smaller had."""
    if not pool:
        return
    left = sorted(pool, key=_place)
    images = sum(map(len, pool))
    rounding = stable_fraction(f"rounding {_place(left[0])}")  # so that single additions get their share over time
    for split in HELD_OUT:
        share = rule.shares[split]
        wanted = math.floor((_SHARE if share is None else share) * images + rounding)
        rounding = 1 - rounding  # or val and test would want the same single image
        if share is None:
            floor = min(_SMALL_SET_IMAGES, _SMALL_SET_SHARE * counts.total()) - counts[split]
            wanted = max(wanted, math.floor(min(floor, _SMALL_SET_SHARE * images) + 1e-9))
        chosen = _choose(left, wanted)
        if split == "val" and share != 0 and not chosen and not counts["val"]:
            chosen = [min(left, key=len)]  # training needs something to validate on
        if not counts["train"]:
            chosen = chosen[: len(left) - 1]
        for group in chosen:
            for record in group:
                record.split = split
        left = [group for group in reversed(left) if group[0].split is None]
    for group in left:
        for record in group:
            record.split = "train"


def _choose(groups: list[Group], wanted: int) -> list[Group]:
    """The first groups that hold `wanted` images, without any that would overshoot by far."""
    chosen = []
    images = 0
    for group in groups:
        if images >= wanted:
            break
        if images + len(group) <= 1.5 * wanted + 1:
            chosen.append(group)
            images += len(group)
    return chosen


def _place(group: Group) -> float:
    return stable_fraction(min(record.checksum or record.file for record in group))


def _place_machine_captions(group: Group) -> None:
    """A model's caption is only ever trained on, and not even that if a copy of its image is held out."""
    captioned = [record for record in group if record.present and record.by_model]
    held_out = bool(captioned) and any(record.split in HELD_OUT for record in group)
    for record in captioned:
        if held_out:
            record.captions = ()
            record.by_model = False
        else:
            record.split = "train"
