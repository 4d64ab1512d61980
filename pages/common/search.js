// Finding entries by their words.

// A letter or digit, except in the scripts that put no spaces between words.
const UNSPACED = String.raw`[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]`;
const WORD_CHARACTER = String.raw`(?!${UNSPACED})[\p{L}\p{M}\p{N}]`;
const WORD_EDGE = `(?!(?<=${WORD_CHARACTER})${WORD_CHARACTER})`;

const folded = (text) => text.normalize("NFKC").toLowerCase();

function wholeWordPattern(term) {
  const literal = term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(WORD_EDGE + literal + WORD_EDGE, "u");
}

/** The entries that hold every term of `query` as a whole word. If there are none, parts of words count too. */
function searchEntries(entries, textsOf, query) {
  const terms = folded(query).split(/\s+/).filter(Boolean);
  if (!terms.length) return entries;
  const textOf = (entry) => folded(textsOf(entry).join("\n"));
  const patterns = terms.map(wholeWordPattern);
  const partial = entries.filter((entry) => terms.every((term) => textOf(entry).includes(term)));
  const whole = partial.filter((entry) => patterns.every((pattern) => pattern.test(textOf(entry))));
  return whole.length ? whole : partial;
}
