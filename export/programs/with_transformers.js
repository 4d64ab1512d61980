// Prints a path, a tab and a caption for each image: node caption.js IMAGE... [--context NAME=VALUE]
//
// It decodes greedily with transformers.js and the ONNX graphs in this folder.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { parseArgs } from "node:util";

import { AutoModelForImageTextToText, AutoProcessor, RawImage } from "@huggingface/transformers";

import { resize } from "./cap_one_view.js";

const FOLDER = import.meta.dirname;
const MAX_CHARACTERS = 300; // of a value of the context
const CONTROL = /[\x00-\x1f\x7f-\x9f]/g;

const singleSpaced = (text) => text.replace(/[\p{White_Space}\x1c-\x1f]+/gu, " ").trim();
const oneLine = (text) => singleSpaced(text.replace(CONTROL, " ").normalize("NFC"));
const columnKey = (name) => name.normalize("NFC").toLowerCase().replace(/[^\p{L}\p{N}]/gu, "") || name;
// Spells out control characters, so that a file's name cannot drive the terminal or forge a line.
const printable = (text) => text.replace(CONTROL, (found) => `\\x${found.charCodeAt(0).toString(16).padStart(2, "0")}`);

/** The text that follows the image, as `instruction` in cap_context_text.py writes it. */
function instruction(prompt, columns, pairs) {
  const values = new Map();
  for (const pair of pairs) {
    const [, name, value] = pair.match(/^([^=]+)=(.*)$/s) ?? [];
    if (!name) throw new Error(`--context ${pair}: expected NAME=VALUE, such as --context 'place=New York'.`);
    const column = columns.find((each) => columnKey(each) === columnKey(name));
    if (!column) throw new Error(`There is no context called ${name}. The model reads: ${columns.join(", ") || "none"}.`);
    if (values.has(column)) throw new Error(`--context: ${name} is given twice. Give one value for each name.`);
    const characters = [...oneLine(value)];
    if (characters.length > MAX_CHARACTERS) console.error(`A value of the context is cut to ${MAX_CHARACTERS} characters.`);
    values.set(column, characters.slice(0, MAX_CHARACTERS).join("").trimEnd());
  }
  const lines = columns.filter((name) => values.get(name)).map((name) => `${oneLine(name)}: ${values.get(name)}\n`);
  return lines.join("").replace(/<(?=[^\s<>]+>)/g, "< ") + prompt;
}

/** As in training: upright RGB, with anything transparent laid on white, and resized to the model's square. */
async function readImage(path, settings) {
  const image = (await RawImage.fromBlob(new Blob([await readFile(path)]))).toSharp();
  const flat = image.flatten({ background: "white" }).toColourspace("srgb");
  const { data, info } = await flat.raw().toBuffer({ resolveWithObject: true });
  return new RawImage(resize({ data, ...info }, settings), settings.size, settings.size, info.channels);
}

async function main() {
  const options = { context: { type: "string", multiple: true, default: [] } };
  const { values, positionals: paths } = parseArgs({ options, allowPositionals: true });
  if (!paths.length) throw new Error("Name some images: node caption.js IMAGE... [--context NAME=VALUE]");
  const settings = JSON.parse(await readFile(join(FOLDER, "captioner.json"), "utf8"));
  const text = instruction(await readFile(join(FOLDER, "prompt.txt"), "utf8"), settings.context, values.context);

  const session_options = { intraOpNumThreads: Number(process.env.OMP_NUM_THREADS) || 0 }; // 0 is one for each core
  const processor = await AutoProcessor.from_pretrained(FOLDER, { local_files_only: true });
  processor.image_processor.do_resize = false;
  const model = await AutoModelForImageTextToText.from_pretrained(FOLDER, { local_files_only: true, session_options });
  const message = { role: "user", content: [{ type: "image" }, { type: "text", text }] };
  const chat = processor.apply_chat_template([message], { add_generation_prompt: true });

  for (const path of paths) {
    const report = (error) => console.error(printable(`Skipped ${path}: ${error.message}`));
    const image = await readImage(path, settings).catch(report);
    if (!image) {
      process.exitCode = 1;
      continue;
    }
    const inputs = await processor(chat, [image]);
    const answer = (await model.generate(inputs)).slice(null, [inputs.input_ids.dims[1], null]);
    const [caption] = processor.batch_decode(answer, { skip_special_tokens: true });
    console.log(`${printable(path)}\t${printable(singleSpaced(caption))}`);
  }
}

await main().catch((error) => {
  console.error(`Error: ${error.message}`);
  process.exitCode = 1;
});
