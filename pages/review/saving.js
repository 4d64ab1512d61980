// Saving the work to a file, and loading such a file. The browser remembers which images each file holds work on, so
// that a page which lacks some of them never offers that file's name.

const contentsKey = (name) => `${STORAGE_PREFIX}file:${name}`;
const contentsOf = (name) => storage.read(contentsKey(name)) ?? [];

function rememberContents(name, checksums) {
  storage.write(contentsKey(name), [...new Set([...contentsOf(name), ...checksums])]);
}

/** The name to save under, and why if it is not the usual one. */
function chooseName(usualName, cards) {
  if (!cards.some((card) => card.edit)) {
    return { name: usualName.replace(/-reviewed(?!.*-reviewed)/, "-unchecked"), reason: "Nothing is checked yet." };
  }
  const worked = new Set(cards.filter((card) => card.edit).map((card) => card.image.checksum));
  const isSafe = (name) => contentsOf(name).every((checksum) => worked.has(checksum));
  let name = usualName;
  for (let number = 2; !isSafe(name); number++) name = usualName.replace(/(-\d+)?\.csv$/, `-${number}.csv`);
  return { name, reason: name === usualName ? "" : `${usualName} holds work on images that are not on this page.` };
}

/** Has the browser download the file. Returns what to tell the person. */
function saveReview(usualName, cards) {
  const { name, reason } = chooseName(usualName, cards);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([formatReview(cards)], { type: "text/csv" }));
  link.download = name;
  link.click();

  const worked = new Set(cards.filter((card) => card.edit).map((card) => card.image));
  worked.forEach(markSaved);
  rememberContents(name, [...worked].map((image) => image.checksum));
  return `${reason} Downloaded as ${name}. The browser adds a number if it already has a file of that name.`.trim();
}

/** Merges a saved file's edits into the work. Returns what to tell the person. */
async function loadReview(file, images) {
  const text = await file.text();
  const rows = parseTable(text);
  const isReview = rows.length && ["image", "caption", "status"].every((name) => name in rows[0]);
  if (!isReview) return `${file.name} is not a file that this page saved. Give it to cap review instead.`;
  if (text.includes("\ufffd")) return `${file.name} is not UTF-8 text. Give it to cap review instead.`;

  const byChecksum = new Map(images.map((image) => [image.checksum, image]));
  const checksumsByFile = new Map(images.flatMap((image) => image.offers.map((offer) => [offer.file, image.checksum])));
  const checksumOf = (row) => row.checksum || checksumsByFile.get(row.image) || row.image;
  const worked = [];
  let loaded = 0;
  let foreign = 0;
  for (const [checksum, imageRows] of Map.groupBy(rows, checksumOf)) {
    const edits = editsOfRows(imageRows, file.lastModified);
    const image = byChecksum.get(checksum);
    if (edits.length) worked.push(checksum);
    if (image) {
      for (const edit of edits) importEdit(image, edit);
      loaded += edits.filter(isChecked).length;
    } else {
      foreign += edits.filter(isChecked).length;
    }
  }
  rememberContents(file.name.replace(/ ?\(\d+\)(?=\.csv$)/, ""), worked);
  const rest = foreign ? ` It also has ${commas(foreign)} of images that are not on this page.` : "";
  return `Loaded ${counted(loaded, "checked caption")} from ${file.name}; the newest edit of each wins.${rest}`;
}
