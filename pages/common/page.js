// What the pages share. Captions and file names reach a page only as text nodes.

const PAGE = 24;

const byId = (id) => document.getElementById(id);
const commas = (number) => number.toLocaleString("en");

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
}

/** Pages of cards, with a search, in the elements of cards.html. Only the cards on show are ever made. */
class Gallery {
  #turns = 0;

  /** `textsOf` gives the texts in which an entry is searched. */
  constructor(entries, makeCard, textsOf) {
    Object.assign(this, { entries, makeCard, textsOf, matches: entries, shown: [], page: 1 });
    byId("search").oninput = () => this.search();
    byId("page").onchange = (event) => this.turnTo(event.target.valueAsNumber);
    byId("first").onclick = () => this.turnTo(1);
    byId("previous").onclick = () => this.turnTo(this.page - 1);
    byId("next").onclick = () => this.turnTo(this.page + 1);
    byId("last").onclick = () => this.turnTo(Infinity);
  }

  search() {
    const terms = byId("search").value.toLowerCase().split(/\s+/);
    this.matches = this.entries.filter((entry) => {
      const text = this.textsOf(entry).join("\n").toLowerCase();
      return terms.every((term) => text.includes(term));
    });
    return this.turnTo(1);
  }

  /** Turns to the entry's page if need be, and returns its card. */
  async reveal(entry) {
    if (!this.shown.includes(entry)) await this.turnTo(1 + Math.floor(this.matches.indexOf(entry) / PAGE));
    return byId("cards").children[this.shown.indexOf(entry)];
  }

  async turnTo(wanted) {
    const count = this.matches.length;
    const pages = Math.max(1, Math.ceil(count / PAGE));
    const page = (this.page = Math.min(pages, Math.max(1, Math.round(wanted) || 1)));
    const turn = ++this.#turns;
    Object.assign(byId("page"), { value: page, max: pages });
    byId("pages").textContent = `of ${pages}`;
    byId("count").textContent = `${commas(count)} image${count === 1 ? "" : "s"}`;
    byId("first").disabled = byId("previous").disabled = page === 1;
    byId("last").disabled = byId("next").disabled = page === pages;
    const cards = byId("cards");
    cards.ariaBusy = "true";
    // The last page is a full one, so that it never shows a lone image.
    const start = Math.max(0, Math.min((page - 1) * PAGE, count - PAGE));
    const shown = this.matches.slice(start, start + PAGE);
    const made = await Promise.all(shown.map(this.makeCard));
    if (turn !== this.#turns) return; // a later request has overtaken this one
    this.shown = shown;
    cards.replaceChildren(...made);
    cards.ariaBusy = "false";
    if (turn > 1 && cards.getBoundingClientRect().top < 0) cards.scrollIntoView();
  }
}

