// A card is one caption of an image: what the page offers, and the edit that a person made of it.

const oneLine = (text) => text.trim().replace(/\s+/g, " ");

class Card {
  edit = null;

  constructor(image, offer) {
    this.image = image;
    this.offer = offer;
  }

  get status() {
    return this.edit?.status ?? "unchecked";
  }

  get caption() {
    return isChecked(this) ? this.edit.caption : this.offer.caption;
  }

  /** The caption that the person was given. It is not the offer's if a newer model has written that since. */
  get shown() {
    return isChecked(this) ? this.edit.shown : this.offer.caption;
  }

  /** Records `caption` as checked. `restores` is what Restore brings back if it is empty. */
  decide(caption, restores) {
    const copy = isChecked(this) ? this.edit.copy : this.offer.copy;
    const decision = { shown: this.shown, copy, caption, status: caption === this.shown ? "accepted" : "edited" };
    this.#record(caption ? decision : { ...decision, status: "removed", restores });
  }

  /** Goes back to the offered caption, unchecked. */
  reset() {
    const { edit, offer } = this;
    this.#record({ shown: edit.shown, copy: edit.copy, caption: "", status: "unchecked" });
    this.#record({ shown: offer.caption, copy: offer.copy, caption: "", status: "unchecked" });
  }

  #record(edit) {
    recordEdit(this.image, { ...edit, alone: this.image.cards.length === 1 });
    dealEdits(this.image);
  }
}

/**
 * Gives each of the image's edits to a card: to the one whose caption it was made of, or else to an unchecked one,
 * whose newer caption gives way. Where none is left, the image gets another card.
 */
function dealEdits(image) {
  const edits = readEdits(image);
  for (const card of image.cards) {
    card.edit = edits.find((edit) => edit.shown === card.offer.caption && edit.copy === card.offer.copy) ?? null;
  }
  const displaced = edits.filter((edit) => isChecked(edit) && !image.cards.some((card) => card.edit === edit));
  displaced.sort((first, second) => first.shown.localeCompare(second.shown) || first.copy - second.copy);
  for (const edit of displaced) {
    const free = image.cards.filter((card) => !isChecked(card));
    let card = free.find((candidate) => candidate.offer.caption === edit.caption) ?? free[0];
    if (!card) {
      card = new Card(image, { ...image.offers[0], caption: edit.shown, copy: edit.copy, confidence: null });
      image.cards.push(card);
    }
    card.edit = edit;
  }
}

/** The cards of all images, the least certain first. */
function rankCards(images) {
  const confidence = (card) => card.offer.confidence ?? Number.MAX_VALUE;
  const cards = images.flatMap((image) => image.cards).sort((first, second) => confidence(first) - confidence(second));
  cards.forEach((card, place) => (card.rank = place + 1));
  return cards;
}
