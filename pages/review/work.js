// A person's work, kept in the browser under each image's checksum, so that every page of that image finds it.
//
// An image's work is a list of edits. An edit has:
//   shown, copy      the caption that the person was given, and which of several identical ones
//   alone            whether it was the image's only caption
//   caption, status  what they made of it; "unchecked" takes an earlier decision back
//   time             milliseconds since 1970
//   saved            whether a file holds it
//   restores         for an emptied caption, the correction that it replaced

const STORAGE_PREFIX = "cap-review-2:";

/** The browser's storage. What it refuses stays in memory, for as long as the page is open. */
const storage = {
  unkept: new Map(),
  problem: "",

  read(key) {
    if (this.unkept.has(key)) return this.unkept.get(key);
    try {
      return JSON.parse(localStorage.getItem(key));
    } catch (error) {
      if (!(error instanceof SyntaxError)) this.problem = "unavailable";
      return null;
    }
  },

  write(key, value) {
    try {
      localStorage.setItem(key, JSON.stringify(value));
      this.unkept.delete(key);
    } catch (error) {
      this.unkept.set(key, value);
      this.problem = error.name === "QuotaExceededError" ? "full" : "unavailable";
    }
  },
};

const readEdits = (image) => storage.read(STORAGE_PREFIX + image.checksum) ?? [];
const writeEdits = (image, edits) => storage.write(STORAGE_PREFIX + image.checksum, edits);
const isChecked = (edit) => edit.status !== "unchecked";

/** Whether two edits decide the same thing. An image's only caption is the same one, whichever model wrote it. */
function areRivals(first, second) {
  return (first.alone && second.alone) || (first.shown === second.shown && first.copy === second.copy);
}

/** Stores an edit in place of its rivals, unless one of them is at least as new. */
function mergeEdit(image, edit) {
  const edits = readEdits(image);
  if (edits.some((other) => areRivals(other, edit) && other.time >= edit.time)) return;
  writeEdits(image, [...edits.filter((other) => !areRivals(other, edit)), edit]);
}

/** Stores what the person has just done. It is the newest edit, even if another computer's clock runs ahead. */
function recordEdit(image, edit) {
  const time = Math.max(Date.now(), ...readEdits(image).map((other) => other.time + 1));
  mergeEdit(image, { ...edit, time, saved: false });
}

/**
 * Stores an edit from a file. An undated one has only its file's time, which changes when the file is copied or another
 * row is edited. So it keeps the time that it had when it was first seen.
 */
function importEdit(image, { undated, ...edit }) {
  if (undated) {
    const key = `${STORAGE_PREFIX}seen:${image.checksum}:${fingerprint(edit.copy, edit.shown)}`;
    const seen = storage.read(key);
    if (seen?.undated === undated) edit.time = seen.time;
    else storage.write(key, { undated, time: edit.time });
  }
  mergeEdit(image, { ...edit, saved: true });
}

/** Takes over what the page of release 0.1.0 stored. That has no time, so any other edit wins. */
function importOldWork(image) {
  for (const offer of image.offers) {
    const old = storage.read(`cap-review:${offer.old_key}`);
    if (!old || !isChecked(old)) continue;
    const place = { shown: offer.caption, copy: offer.copy, alone: image.offers.length === 1 };
    const caption = oneLine(old.caption);
    if (readEdits(image).some((edit) => areRivals(edit, place) || edit.caption === caption)) continue;
    const status = old.status === "left out" ? "removed" : old.status;
    mergeEdit(image, { ...place, caption, status, time: 1, saved: false });
  }
}

function markSaved(image) {
  const edits = readEdits(image);
  if (edits.some((edit) => !edit.saved)) writeEdits(image, edits.map((edit) => ({ ...edit, saved: true })));
}
