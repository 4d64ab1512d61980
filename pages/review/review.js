// The review page as a whole: its controls, its counts and its start. page.py writes the data that it unpacks.

const IS_FIREFOX = navigator.userAgent.includes("Firefox"); // which gives each file's path a storage of its own
const STORAGE_PROBLEMS = {
  full: "This browser's storage is full, so it is not keeping your work. Save before you close the page.",
  unavailable: "This browser's storage is unavailable, so it is not keeping your work. Save before you close the page.",
};

class ReviewPage {
  #editors = new WeakMap(); // by card element

  constructor(savedName, images) {
    this.savedName = savedName;
    this.images = images;
    for (const image of images) {
      image.cards = image.offers.map((offer) => new Card(image, offer));
      for (const edit of image.edits) importEdit(image, edit);
      importOldWork(image);
      dealEdits(image);
    }
    this.cards = rankCards(images);
    const textsOf = (card) => [card.offer.file, card.caption];
    this.gallery = new Gallery(this.cards, (card) => this.#makeElement(card), textsOf, "caption");
    this.#listen();
    this.showWork();
  }

  /** Redraws the cards on show, and the counts. */
  showWork() {
    for (const element of byId("cards").children) this.#editors.get(element).draw();
    const checked = this.cards.filter(isChecked).length;
    const unsaved = this.#countUnsaved();
    byId("progress").textContent = `${commas(checked)} of ${commas(this.cards.length)} checked`;
    byId("bar").value = checked / this.cards.length;
    byId("unsaved").textContent = unsaved ? `${commas(unsaved)} not saved to a file` : "";
    byId("message").textContent = "";
    byId("problem").textContent = STORAGE_PROBLEMS[storage.problem] ?? "";
  }

  neighbour(card, step) {
    return this.gallery.matches[this.gallery.matches.indexOf(card) + step];
  }

  /** Past the last card, the focus goes to Save. */
  async focusOn(card) {
    const element = card && (await this.gallery.reveal(card));
    if (!element) return byId("save").focus();
    const field = element.querySelector("textarea");
    field.focus({ preventScroll: true });
    field.setSelectionRange(field.value.length, field.value.length);
    element.scrollIntoView({ block: "nearest" });
  }

  #makeElement(card) {
    const editor = new Editor(card, this);
    this.#editors.set(editor.element, editor);
    return editor.element;
  }

  #countUnsaved() {
    return this.cards.filter((card) => card.edit && !card.edit.saved).length;
  }

  #listen() {
    byId("search").oninput = () => this.#filter();
    byId("status").onchange = () => this.#filter();
    byId("save").onclick = () => this.#save();
    byId("load").onclick = () => byId("file").click();
    byId("file").onchange = (event) => this.#load(event.target);
    byId("enlarged").onclick = () => byId("enlarged").close();
    addEventListener("keydown", (event) => this.#press(event));
    const imagesByKey = new Map(this.images.map((image) => [STORAGE_PREFIX + image.checksum, image]));
    addEventListener("storage", (event) => {
      const image = imagesByKey.get(event.key);
      if (image) this.#refresh([image]);
    });
    addEventListener("beforeunload", (event) => {
      if ((storage.problem || IS_FIREFOX) && this.#countUnsaved()) event.preventDefault();
    });
  }

  #press(event) {
    const isTyping = event.target.matches("textarea, input");
    if (event.repeat && event.key === "Enter") {
      event.preventDefault(); // a held Enter would press Save again and again
    } else if (isShortcut(event, "s")) {
      event.preventDefault();
      if (!event.repeat) this.#save();
    } else if (isShortcut(event, "f") || (event.key === "/" && !isTyping)) {
      event.preventDefault();
      byId("search").focus();
      byId("search").select();
    } else if (event.key === "Enter" && event.target === byId("search") && !event.isComposing) {
      event.preventDefault();
      if (this.gallery.matches.length) this.focusOn(this.gallery.matches[0]);
    }
  }

  /** A card stays on show when its status changes, until the search or the filter does. */
  #filter(page = 1) {
    const wanted = byId("status").value;
    const fits = (card) => !wanted || card.status === wanted || (wanted === "checked" && isChecked(card));
    this.gallery.entries = this.cards.filter(fits);
    return this.gallery.search(page);
  }

  /** Reads these images' work again, which another tab or a loaded file may have changed. */
  #refresh(images) {
    images.forEach(dealEdits);
    if (images.some((image) => image.cards.some((card) => !card.rank))) {
      this.cards = rankCards(this.images);
      this.#filter(this.gallery.page);
    }
    this.showWork();
  }

  #save() {
    this.#refresh(this.images);
    const message = saveReview(this.savedName, this.cards);
    this.#refresh(this.images);
    byId("message").textContent = message;
  }

  async #load(input) {
    const messages = [];
    for (const file of input.files) messages.push(await loadReview(file, this.images));
    input.value = ""; // so that the same file can be chosen again
    this.#refresh(this.images);
    byId("message").textContent = messages.join(" ");
  }
}

const { savedName, images } = await inflate(byId("text").textContent).json();
const reviewPage = new ReviewPage(savedName, images);
byId("firefox").hidden = !IS_FIREFOX;
await reviewPage.gallery.search();
await reviewPage.focusOn(reviewPage.cards.find((card) => !isChecked(card)) ?? reviewPage.cards[0]);
