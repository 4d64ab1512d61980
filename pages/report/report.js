// The report's gallery. gallery.py describes what it unpacks.

const MOST_LIT = 3;
const BRIGHTEST = 63; // a patch's weight at the word's peak
const BLANK = "␣"; // stands for a token that is only a space
const SHADE = [0, 5, 18, 165];
const GLOW = [255, 200, 70, 110];

const runs = [...document.querySelectorAll("#runs .name")];

/** The places of the few largest shares. One with a sliver of the attention would mislead. */
function heaviest(shares) {
  const least = Math.max(1, Math.max(...shares) / 5);
  const places = [...shares.keys()].filter((place) => shares[place] >= least);
  return places.sort((a, b) => shares[b] - shares[a]).slice(0, MOST_LIT);
}

// Each of these four adds a part to a card, and returns a function that shows one word's weights, or none.

function patchesPart(frame, side) {
  const canvas = Object.assign(add(frame, "canvas"), { width: side, height: side });
  const context = canvas.getContext("2d", { willReadFrequently: true }); // too small to be worth a place on the GPU
  return (weights) => {
    canvas.classList.toggle("lit", Boolean(weights));
    if (!weights) return;
    const pixels = new ImageData(side, side);
    weights.forEach((weight, cell) => {
      const heat = (weight / BRIGHTEST) ** 0.7;
      const mixes = [heat ** 2, heat ** 2, heat ** 2, heat]; // the shade lifts before the glow comes
      pixels.data.set(SHADE.map((dim, channel) => dim + mixes[channel] * (GLOW[channel] - dim)), 4 * cell);
    });
    context.putImageData(pixels, 0, 0);
  };
}

function boxesPart(frame, entry, [width, height]) {
  const layer = add(frame, "div", "boxes");
  const percent = (value, whole) => `${Math.min(100, Math.max(0, (100 * value) / whole))}%`;
  return (shares) => {
    layer.replaceChildren();
    for (const [order, place] of [...heaviest(shares ?? []).entries()].reverse()) {
      const [left, top, right, bottom] = entry.boxes[place];
      const box = add(layer, "div", order ? "box" : "box first");
      box.style.inset = [
        percent(top, height), percent(width - right, width), percent(height - bottom, height), percent(left, width),
      ].join(" ");
      box.classList.toggle("right", left > 0.6 * width);
      add(box, "span", "", `${entry.labels[place] ?? `box ${place + 1}`} ${shares[place]}%`);
    }
  };
}

function conceptsPart(body, words) {
  const list = add(body, "ul", "chips");
  const chips = words.map((word) => add(list, "li", "", word));
  return (shares) => {
    const lit = heaviest(shares ?? []);
    chips.forEach((chip, place) => {
      chip.classList.toggle("lit", lit.includes(place));
      chip.style.setProperty("--share", `${shares?.[place] ?? 0}%`);
      chip.title = shares ? `${shares[place]}%` : "";
    });
  };
}

function gatePart(body) {
  const gate = add(body, "div", "balance");
  add(gate, "span", "", "patches");
  const mark = add(add(gate, "div"), "i");
  add(gate, "span", "", "concepts");
  const figure = add(gate, "b");
  return (shares) => {
    gate.classList.toggle("lit", Boolean(shares));
    mark.style.left = `${shares?.[0] ?? 50}%`;
    figure.textContent = shares ? (shares[0] / 100).toFixed(2) : "";
  };
}

/** Writes the caption as buttons, which call `show` with a word's number, or with -1 for none. */
function addWords(line, entry, show) {
  let rest = entry.captions[0];
  const steps = [...entry.words.keys()].filter((step) => entry.words[step] !== BLANK);
  const buttons = steps.map((step) => {
    // Pieces of one word, and characters, stand together as they do in the caption.
    const piece = entry.words[step].trim();
    if (!rest.startsWith(piece)) line.append(" ");
    if (rest.trimStart().startsWith(piece)) rest = rest.trimStart().slice(piece.length);
    return add(line, "button", "word", piece);
  });
  const light = (lit) => {
    buttons.forEach((button, place) => button.classList.toggle("lit", place === lit));
    show(steps[lit] ?? -1);
  };
  buttons.forEach((button, place) => {
    button.tabIndex = place ? -1 : 0;
    button.onpointerenter = button.onfocus = () => light(place);
    button.onclick = () => button.focus(); // Safari does not focus a tapped button
    button.onblur = () => light(-1);
    button.onkeydown = (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!move) return;
      event.preventDefault();
      buttons[place + move]?.focus();
    };
  });
  line.onpointerleave = () => light(buttons.indexOf(document.activeElement));
}

function addFrame(card, entry, size, webp) {
  const frame = add(add(card, "div", "stage"), "div", "frame");
  frame.style.setProperty("--shape", size[0] / size[1]);
  if (webp) Object.assign(add(frame, "img"), { src: `data:image/webp;base64,${webp}`, alt: entry.file });
  else add(frame, "span", "absent", "No image");
  return frame;
}

async function makeCard(entry) {
  const [width, height, webp, packed] = entry.line.split(",");
  const reach = (corner) => Math.max(1, ...entry.boxes.map((box) => box[corner]));
  const size = webp ? [Number(width), Number(height)] : [reach(2), reach(3)];
  const card = document.createElement("article");
  const heading = add(card, "h4");
  add(heading, "b", "rank", `#${entry.rank.toLocaleString("en")}`);
  add(heading, "span", "file", entry.file).title = entry.file;
  const frame = addFrame(card, entry, size, webp);
  const body = add(card, "div", "body");
  const addCaption = (run) => {
    const row = add(body, "div", "caption");
    const about = add(row, "small");
    about.append(runs[run].cloneNode(true));
    add(about, "b", "", entry.ciders[run].toFixed(1)).title = "CIDEr ×100";
    return Object.assign(add(row, "p"), { dir: "auto" });
  };

  const line = addCaption(0);
  if (packed) {
    const weights = new Uint8Array(await inflate(packed).arrayBuffer());
    const parts = [
      [entry.side ** 2, () => patchesPart(frame, entry.side)],
      [entry.boxes.length, () => boxesPart(frame, entry, size)],
      [entry.concepts.length, () => conceptsPart(body, entry.concepts)],
      [Number(entry.gate), () => gatePart(body)],
    ].flatMap(([count, make]) => (count ? [[count, make()]] : []));
    addWords(line, entry, (step) => {
      let start = 0;
      for (const [count, show] of parts) {
        show(step < 0 ? null : weights.subarray(start + step * count, start + (step + 1) * count));
        start += entry.words.length * count;
      }
    });
  } else {
    line.textContent = entry.captions[0];
  }
  for (let run = 1; run < runs.length; run++) addCaption(run).textContent = entry.captions[run];
  if (entry.context.length) {
    const context = add(body, "ul", "context");
    context.ariaLabel = "Context";
    for (const text of entry.context) add(context, "li", "", text).dir = "auto";
  }
  const references = add(body, "ul", "references");
  references.ariaLabel = "References";
  for (const text of entry.references) add(references, "li", "", text).dir = "auto";
  return card;
}

const entries = await inflate(byId("text").textContent).json();
const lines = byId("lines").textContent.split(/\r?\n/);
entries.forEach((entry, place) => (entry.line = lines[place]));
const searchedTexts = (entry) => [entry.file, ...entry.captions, ...entry.context, ...entry.references];
const gallery = new Gallery(entries, makeCard, searchedTexts);

function showFirst(end) {
  for (const id of ["best", "worst"]) byId(id).ariaPressed = String(id === end);
  gallery.entries = end === "best" ? entries : entries.toReversed();
  gallery.search();
}

byId("best").onclick = () => showFirst("best");
byId("worst").onclick = () => showFirst("worst");
gallery.search();
