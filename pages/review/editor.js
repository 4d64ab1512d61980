// A card on the screen, and what typing and clicking do to it.

const MAX_CAPTION_CHARACTERS = 10000;

/** The thumbnails follow the script, so the browser may not have read this one yet. */
function addThumbnail(stage, card) {
  const holder = byId(`image-${card.image.checksum}`);
  if (holder) {
    const picture = add(stage, "img");
    picture.src = `data:image/webp;base64,${holder.value}`;
    picture.alt = card.offer.file;
  } else if (document.readyState === "loading") {
    setTimeout(addThumbnail, 50, stage, card);
  } else {
    add(stage, "span", "absent", "No image");
  }
}

class Editor {
  /** The card as it was before the edit in progress, which Esc goes back to. Null between edits. */
  #before = null;
  /** The image's work as this editor left it. If a save or another tab has changed it since, the edit is over. */
  #left = "";

  /** `page` is told of every change, and moves the focus. */
  constructor(card, page) {
    this.card = card;
    this.page = page;
    this.element = byId("card").content.firstElementChild.cloneNode(true);
    this.field = this.#part("textarea");
    this.field.maxLength = MAX_CAPTION_CHARACTERS;
    this.field.ariaLabel = `Caption of ${card.offer.file}`;
    this.#part(".rank").textContent = `#${commas(card.rank)}`;
    this.#part(".file").textContent = card.offer.file.split(/[\\/]/).pop();
    this.#part(".file").title = card.offer.file;
    if (card.offer.confidence !== null) {
      this.#part(".confidence").textContent = `confidence ${card.offer.confidence.toFixed(2)}`;
    }
    addThumbnail(this.#part(".stage"), card);

    this.field.oninput = () => this.#type();
    this.field.onkeydown = (event) => this.#press(event);
    this.field.onblur = () => {
      const isOnlyLookingAway = byId("enlarged").open || document.activeElement === this.field;
      if (!isOnlyLookingAway) this.#before = null;
    };
    this.#part(".stage").onclick = () => this.#enlarge();
    this.#part(".accept").onclick = () => this.#accept();
    this.#part(".reset").onclick = () => this.#reset();
    this.draw();
  }

  draw() {
    const { status, caption, shown, offer } = this.card;
    if (oneLine(this.field.value) !== caption) this.field.value = caption;
    this.element.dataset.status = status;
    this.#part(".status").textContent = status;
    this.#part(".reset").hidden = status === "unchecked";
    this.#part(".reset").textContent = status === "removed" ? "Restore" : "Reset";
    this.#part(".accept").hidden = status !== "unchecked";
    const label = offer.caption === shown ? "Was" : "New caption";
    this.#part(".offered").textContent = offer.caption && offer.caption !== caption ? `${label}: ${offer.caption}` : "";
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  #beginEdit() {
    const { image, caption, status } = this.card;
    if (this.#left !== JSON.stringify(readEdits(image))) this.#before = null;
    this.#before ??= { edits: readEdits(image), caption, correction: status === "edited" ? caption : undefined };
  }

  #showChange() {
    this.#left = JSON.stringify(readEdits(this.card.image));
    this.page.showWork();
  }

  #type() {
    this.#beginEdit();
    const caption = oneLine(this.field.value);
    if (caption === this.#before.caption) return this.#undo();
    this.card.decide(caption, this.#before.correction);
    this.#showChange();
  }

  #undo() {
    this.#beginEdit();
    writeEdits(this.card.image, this.#before.edits);
    dealEdits(this.card.image);
    this.#showChange();
  }

  #accept() {
    if (!isChecked(this.card)) this.card.decide(this.card.caption);
    this.#before = null;
    this.#showChange();
    this.page.focusOn(this.page.neighbour(this.card, 1));
  }

  #reset() {
    if (!isChecked(this.card)) return;
    this.field.focus();
    this.#beginEdit();
    if (this.card.edit.restores) this.card.decide(this.card.edit.restores);
    else this.card.reset();
    this.#showChange();
  }

  #enlarge() {
    const picture = this.#part("img");
    if (!picture) return;
    this.field.focus({ preventScroll: true }); // where the dialog returns the focus
    const dialog = byId("enlarged");
    dialog.replaceChildren(picture.cloneNode());
    add(dialog, "p", "", this.card.caption).dir = "auto";
    dialog.showModal();
  }

  #press(event) {
    if (event.isComposing) return; // Enter and Esc then belong to the input method
    const action = this.#actionFor(event);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || event.key === "Tab") action(); // a held Enter would accept captions unseen
  }

  #actionFor(event) {
    if (event.key === "Enter") return () => this.#accept();
    if (event.key === "Escape") return () => this.#undo();
    if (isShortcut(event, "e")) return () => this.#enlarge();
    if (event.altKey && !event.ctrlKey && event.code === "KeyR") return () => this.#reset();
    const neighbour = event.key === "Tab" && this.page.neighbour(this.card, event.shiftKey ? -1 : 1);
    return neighbour ? () => this.page.focusOn(neighbour) : null;
  }
}

function isShortcut(event, letter) {
  return (event.ctrlKey || event.metaKey) && !event.altKey && event.key.toLowerCase() === letter;
}
