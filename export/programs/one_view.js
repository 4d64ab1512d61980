// Resizing as `one_view.py` does with Pillow's Lanczos filter. transformers.js has only filters that change captions.

const LOBES = 3;
const CHANNELS = 3;

const sinc = (x) => (x ? Math.sin(Math.PI * x) / (Math.PI * x) : 1);
const lanczos = (x) => (Math.abs(x) < LOBES ? sinc(x) * sinc(x / LOBES) : 0);

/** Takes RGB bytes with their `width` and `height`. Returns the bytes of a square of `settings.size`. */
export function resize({ data, width, height }, { longest, size }) {
  let shortest = Math.floor((longest * Math.min(width, height)) / Math.max(width, height));
  shortest = Math.max(1, shortest + (shortest % 2));
  const [wide, high] = width >= height ? [longest, shortest] : [shortest, longest];
  const large = resizeRows(resizeRows(data, width, wide), height, high);
  return resizeRows(resizeRows(large, wide, size), high, size);
}

/** Gives each row a new length, and swaps rows for columns, so that two calls resize an image. */
function resizeRows(data, length, newLength) {
  const rows = data.length / length / CHANNELS;
  const resized = new Uint8ClampedArray(rows * newLength * CHANNELS);
  const scale = length / newLength;
  const spread = Math.max(scale, 1);
  for (let place = 0; place < newLength; place++) {
    const centre = (place + 0.5) * scale;
    const first = Math.max(0, Math.round(centre - LOBES * spread));
    const count = Math.min(length, Math.round(centre + LOBES * spread)) - first;
    const weights = Float64Array.from({ length: count }, (_, tap) => lanczos((first + tap + 0.5 - centre) / spread));
    const total = weights.reduce((sum, weight) => sum + weight);
    for (let row = 0; row < rows; row++) {
      for (let channel = 0; channel < CHANNELS; channel++) {
        const start = (row * length + first) * CHANNELS + channel;
        let sum = 0;
        for (let tap = 0; tap < count; tap++) sum += weights[tap] * data[start + tap * CHANNELS];
        resized[(place * rows + row) * CHANNELS + channel] = sum / total;
      }
    }
  }
  return resized;
}
