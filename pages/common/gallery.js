// Pages of cards with a search, in the elements of cards.html. Only the cards on show are ever made.

const CARDS_PER_PAGE = 24;

class Gallery {
  page = 1;
  shown = [];
  #latestTurn = 0;

  /** `textsOf` gives the texts in which an entry is searched, and `noun` is what the count calls an entry. */
  constructor(entries, makeCard, textsOf, noun = "image") {
    this.entries = entries;
    this.matches = entries;
    this.makeCard = makeCard;
    this.textsOf = textsOf;
    this.noun = noun;
    byId("search").oninput = () => this.search();
    byId("page").onchange = (event) => this.turnTo(event.target.valueAsNumber);
    byId("first").onclick = () => this.turnTo(1);
    byId("previous").onclick = () => this.turnTo(this.page - 1);
    byId("next").onclick = () => this.turnTo(this.page + 1);
    byId("last").onclick = () => this.turnTo(Infinity);
  }

  search(page = 1) {
    this.matches = searchEntries(this.entries, this.textsOf, byId("search").value);
    return this.turnTo(page);
  }

  /** Turns to the entry's page if need be, and returns its card. */
  async reveal(entry) {
    if (!this.shown.includes(entry)) await this.turnTo(1 + Math.floor(this.matches.indexOf(entry) / CARDS_PER_PAGE));
    return byId("cards").children[this.shown.indexOf(entry)];
  }

  async turnTo(wanted) {
    const pages = Math.max(1, Math.ceil(this.matches.length / CARDS_PER_PAGE));
    const previous = this.page;
    this.page = Math.min(pages, Math.max(1, Math.round(wanted) || 1));
    this.#showPager(pages);

    const turn = ++this.#latestTurn;
    const grid = byId("cards");
    grid.ariaBusy = "true";
    const shown = this.matches.slice((this.page - 1) * CARDS_PER_PAGE, this.page * CARDS_PER_PAGE);
    const cards = await Promise.all(shown.map((entry) => this.makeCard(entry)));
    if (turn !== this.#latestTurn) return; // a later request has overtaken this one
    const isOtherView = this.page !== previous || shown[0] !== this.shown[0];
    this.shown = shown;
    grid.replaceChildren(...cards);
    grid.ariaBusy = "false";
    if (turn > 1 && isOtherView && grid.getBoundingClientRect().top < 0) grid.scrollIntoView();
  }

  #showPager(pages) {
    byId("page").value = this.page;
    byId("page").max = pages;
    byId("pages").textContent = `of ${pages}`;
    byId("count").textContent = counted(this.matches.length, this.noun);
    for (const id of ["first", "previous"]) byId(id).disabled = this.page === 1;
    for (const id of ["next", "last"]) byId(id).disabled = this.page === pages;
  }
}
