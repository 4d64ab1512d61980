// The review page. job.py describes what it unpacks.

const { name, entries } = await inflate(byId("text").textContent).json();

// An entry's work is its `caption` and `status`. It is stored under the entry's own key, not the page's, so it also
// survives making the page again with more photographs.

function restore(entry) {
  try {
    Object.assign(entry, entry.given, JSON.parse(localStorage.getItem(`cap-review:${entry.key}`)));
  } catch {
    Object.assign(entry, entry.given);
    warnOfStorage();
  }
}

function keep(entry, caption, status) {
  Object.assign(entry, { caption, status });
  try {
    localStorage.setItem(`cap-review:${entry.key}`, JSON.stringify({ caption, status }));
  } catch {
    warnOfStorage();
  }
  showProgress();
}

function warnOfStorage() {
  if (byId("unkept")) return;
  add(byId("notes"), "li", "", "This browser cannot keep your work. Save it before you close the page.").id = "unkept";
  addEventListener("beforeunload", (event) => event.preventDefault());
}

function showProgress() {
  const checked = entries.filter((entry) => entry.status !== "unchecked").length;
  byId("progress").textContent = `${commas(checked)} of ${commas(entries.length)} checked`;
}

async function focusOn(entry) {
  const card = entry && (await gallery.reveal(entry));
  if (!card) return byId("save").focus();
  const field = card.querySelector("textarea");
  field.focus({ preventScroll: true });
  field.setSelectionRange(field.value.length, field.value.length);
  card.scrollIntoView({ block: "nearest" });
}

function showThumbnail(image, number) {
  const holder = byId(`thumbnail${number}`);
  if (holder) image.src = `data:image/webp;base64,${holder.value}`;
  else if (document.readyState === "loading") setTimeout(showThumbnail, 50, image, number);
}

function makeCard(entry) {
  const card = document.createElement("article");
  const heading = add(card, "h4");
  add(heading, "b", "rank", `#${commas(entry.place + 1)}`);
  add(heading, "span", "file", entry.file.split(/[\\/]/).pop()).title = entry.file;
  const stage = add(card, "div", "stage");
  if (entry.thumbnail === null) add(stage, "span", "absent", "No photograph");
  else showThumbnail(Object.assign(add(stage, "img"), { alt: entry.file }), entry.thumbnail);
  const body = add(card, "div", "body");
  const field = Object.assign(add(body, "textarea"), { value: entry.caption, dir: "auto", maxLength: 10000 });
  field.ariaLabel = `Caption of ${entry.file}`;
  const verdict = add(body, "div", "verdict");
  const status = add(verdict, "span", "status");
  if (entry.confidence !== null) add(verdict, "small", "confidence", `confidence ${entry.confidence.toFixed(2)}`);
  const button = Object.assign(add(verdict, "button", "", "Accept"), { tabIndex: -1 });

  const showStatus = () => (card.dataset.status = status.textContent = entry.status);
  /** Notes the field's text. `unchanged` is the status if that is still the given caption. */
  const note = (unchanged) => {
    const text = field.value.trim();
    const changed = text ? "edited" : "left out";
    keep(entry, field.value, text && text === entry.given.caption ? unchanged : changed);
    showStatus();
  };
  const move = (step) => focusOn(gallery.matches[gallery.matches.indexOf(entry) + step]);
  const accept = () => {
    note(entry.given.status === "edited" ? "edited" : "accepted");
    move(1);
  };
  button.onclick = accept;
  field.oninput = () => note(entry.given.status);
  field.onkeydown = (event) => {
    if (event.isComposing) return; // Enter and Esc then belong to the input method
    const step = event.shiftKey ? -1 : 1;
    if (event.key === "Enter") accept();
    else if (event.key === "Tab" && gallery.matches[gallery.matches.indexOf(entry) + step]) move(step);
    else if (event.key === "Escape") {
      field.value = entry.given.caption;
      note(entry.given.status);
    } else return;
    event.preventDefault();
  };
  showStatus();
  return card;
}

/** As `spreadsheet_text` in core/tables.py: a leading apostrophe keeps a spreadsheet from running text as a formula. */
function cell(text) {
  const safe = /^\s*[=+\-@]|^[\t\r]/.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

function save() {
  const skipped = byId("only-checked").checked ? ["left out", "unchecked"] : ["left out"];
  const columns = {
    image: (entry) => cell(entry.file),
    caption: (entry) => cell(entry.caption.trim().replace(/\s+/g, " ")),
    ...(entries.some((entry) => entry.split) && { split: (entry) => cell(entry.split) }),
    status: (entry) => entry.status,
    confidence: (entry) => entry.confidence,
  };
  const kept = entries.filter((entry) => !skipped.includes(entry.status));
  const rows = [Object.keys(columns), ...kept.map((entry) => Object.values(columns).map((column) => column(entry)))];
  const text = `\ufeff${rows.map((row) => `${row.join(",")}\r\n`).join("")}`; // Excel needs the mark to read UTF-8
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

entries.forEach((entry, place) => restore(Object.assign(entry, { place })));
const gallery = new Gallery(entries, makeCard, (entry) => [entry.file, entry.caption, entry.status]);
byId("save").onclick = save;
addEventListener("keydown", (event) => {
  if (event.key.toLowerCase() !== "s" || !(event.ctrlKey || event.metaKey) || event.altKey) return;
  event.preventDefault();
  save();
});
showProgress();
await focusOn(entries.find((entry) => entry.status === "unchecked") ?? entries[0]);
