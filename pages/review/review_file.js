// The saved CSV file: writing it, and reading it back. rows.py reads it for `cap review`.

const FORMULA = /^\s*[=+\-@]|^[\t\r]/;

/** Shows whether a row has changed since it was saved: Adler-32, as in dataset/parsing/reviews.py. */
function fingerprint(status, caption) {
  let low = 1;
  let high = 0;
  for (const byte of new TextEncoder().encode(`${status} ${caption}`.normalize("NFC"))) {
    low = (low + byte) % 65521;
    high = (high + low) % 65521;
  }
  return `f${(high * 65536 + low).toString(16)}`;
}

/** A leading apostrophe keeps a spreadsheet from running text as a formula. A plain number needs none. */
function quoteCell(value) {
  const text = String(value ?? "");
  const safe = FORMULA.test(text) && !/^-\d+(\.\d+)?$/.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

function formatReview(cards) {
  const others = [...new Set(cards.flatMap((card) => Object.keys(card.offer.columns)))];
  const columns = [
    ["image", (card) => card.offer.file],
    ["caption", (card) => card.caption],
    ["status", (card) => card.status],
    ["confidence", (card) => card.offer.confidence],
    ...others.map((name) => [name, (card) => card.offer.columns[name]]),
    ["model_caption", (card) => card.shown],
    ["checked_at", (card) => card.edit && new Date(card.edit.time).toISOString()],
    ["checksum", (card) => card.image.checksum],
    ["fingerprint", (card) => fingerprint(card.status, card.caption)],
  ];
  const header = columns.map(([name]) => name);
  const rows = cards.map((card) => columns.map(([, cellOf]) => cellOf(card)));
  const lines = [header, ...rows].map((cells) => `${cells.map(quoteCell).join(",")}\r\n`);
  return `\ufeff${lines.join("")}`; // Excel needs the mark to read UTF-8
}

/** The rows of a table as objects. A spreadsheet may have saved it with semicolons or tabs. */
function parseTable(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "g");
  const rows = [[]];
  for (const [, quoted, bare, ending] of text.matchAll(cell)) {
    const value = quoted?.replaceAll('""', '"') ?? bare;
    rows.at(-1).push(oneLine(value.startsWith("'") && FORMULA.test(value.slice(1)) ? value.slice(1) : value));
    if (ending !== separator) rows.push([]);
  }
  const [header = [], ...body] = rows.filter((cells) => cells.some(Boolean));
  return body.map((cells) => Object.fromEntries(header.map((name, place) => [name.toLowerCase(), cells[place] ?? ""])));
}

/** A caption that was changed or emptied in a spreadsheet counts, whatever its status says. */
function statusOfRow(row) {
  const status = row.status.toLowerCase();
  const shown = row.model_caption ?? row.caption;
  if (!row.caption) return status === "unchecked" && !shown ? "unchecked" : "removed";
  if (status === "accepted" || status === "edited") return status;
  return row.caption === shown ? "unchecked" : "edited";
}

/** The edits in one image's rows. `modified` is the file's time, which stands in where a row's own is out of date. */
function editsOfRows(rows, modified) {
  const copies = new Map();
  return rows.flatMap((row) => {
    const shown = row.model_caption ?? row.caption;
    const copy = copies.get(shown) ?? 0;
    copies.set(shown, copy + 1);
    const status = statusOfRow(row);
    const time = Date.parse(row.checked_at) || 0;
    if (status === "unchecked" && !time) return [];
    const edit = { shown, copy, alone: rows.length === 1, caption: row.caption, status, time };
    const now = fingerprint(status, row.caption);
    const isDated = row.fingerprint ? row.fingerprint === now : time > 0;
    return [isDated ? edit : { ...edit, time: Math.max(modified, time + 1), undated: `${time}:${now}` }];
  });
}
