"""Whose captions an image has, when several sources speak of it."""

from ...core.store.records import ImageRecord, hash_captions
from ...dataset.merging import caption_key
from .changes import Changes
from .sources import Batch

REMOVED = hash_captions((), "removed")  # what a source says of an image whose caption a reviewer emptied


def update_captions(record: ImageRecord, new: ImageRecord, batch: Batch, changes: Changes) -> None:
    """`new` is the image as the batch has it. `record` still has the batch's earlier mention, if there was one."""
    _keep_unchecked(record, new, batch)
    if new.by_model == record.by_model and sorted(new.captions) == sorted(record.captions):
        if batch.number == record.author:
            record.captions = new.captions  # in the file's order
        record.checked_at = max(record.checked_at, new.checked_at)
        return
    if not batch.insists and not _is_news(record, new, batch.number):
        return
    if 0 < new.checked_at < record.checked_at and (batch.adding or record.author != batch.number):
        changes.kept_reviews.append(record)
        return
    if not _prevails(record, new, batch):
        if new.captions:
            changes.kept_captions.append(record)
        return
    shrinks = len(new.captions) < len(record.captions) and not batch.adding
    if not record.captions:
        changes.captioned.append(record)
    elif not new.captions or shrinks or (record.has_references and new.by_model):
        changes.lost_captions.append(record)
    else:
        changes.recaptioned.append(record)
    record.captions = new.captions
    record.by_model = new.by_model
    record.author = batch.number
    record.checked_at = new.checked_at or record.checked_at


def _keep_unchecked(record: ImageRecord, new: ImageRecord, batch: Batch) -> None:
    """A person's caption stays a person's, even if a review showed it and nobody checked it again."""
    unchecked = batch.dataset.unchecked.get(new.file)
    if not unchecked or not record.has_references:
        return
    shown = set(map(caption_key, unchecked))
    if kept := [caption for caption in record.captions if caption_key(caption) in shown]:
        checked = () if new.by_model else new.captions
        if checked or new.mentions[batch.number].captions == REMOVED:
            new.captions = (*checked, *(caption for caption in kept if caption not in checked))
        else:  # nothing was decided, and a model may have learnt one of the captions by heart
            new.captions = record.captions
        new.by_model = False


def _is_news(record: ImageRecord, new: ImageRecord, source: int) -> bool:
    said = new.mentions[source].captions
    if source in record.mentions:
        return said != record.mentions[source].captions
    # A copy of a batch says again what the batch said.
    return all(said != mention.captions for mention in record.mentions.values())


def _prevails(record: ImageRecord, new: ImageRecord, batch: Batch) -> bool:
    if record.author == batch.number and not batch.adding:
        return True  # a source may take back what it said itself
    last = record.mentions.get(record.author)
    person_decided = record.has_references or bool(last and last.captions == REMOVED)
    if not new.has_references and new.mentions[batch.number].captions != REMOVED:
        return new.by_model and not person_decided
    # What a folder says of an image for the first time may be older than what `cap add` said.
    before = record.mentions.get(batch.number)
    return batch.adding or not person_decided or bool(before and before.captions)
