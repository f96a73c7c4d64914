// The chosen file: its picker, its first bytes for a preview, and its upload.

import { buildUrl, RequestError, sendFile } from "./api.js";
import { h } from "./ui/dom.js";

// The service detects the binary formats and gzip from their magic bytes.
const MEDIA_TYPES = [[/\.json(\.gz)?$/i, "application/json"], [/\.(jsonl|ndjson)(\.gz)?$/i, "application/x-ndjson"]];
// Parquet, zip, and Arrow's file and stream formats, which cannot be read from a prefix.
const BINARY_PREFIX = /^(PAR1|PK\x03\x04|ARROW1|\xff{4})/;
const JSON_ARRAY_ITEMS = /^(\xef\xbb\xbf)?\s*\[\s*\{.*\}(?=\s*,\s*\{)/s;
const PREVIEW_BYTES = 96 * 1024;

const getMediaType = (file) => MEDIA_TYPES.find(([extension]) => extension.test(file.name))?.[1] ?? "text/csv";

/** A valid dataset or policy name from the file's name. */
export const suggestName = (file) =>
  file.name.normalize("NFKD").replace(/\p{M}/gu, "").replace(/(\.\w+)?(\.gz)?$/, "").replace(/[^\w.-]+/g, "-").replace(/^[._-]+|-+$/g, "").slice(0, 128) || "rows";

/** A file input whose file is kept in `pageState.file`. */
export function createFilePicker(pageState, onChange) {
  const input = h("input", { type: "file", required: true, "data-parameter": "file" });

  function showFile() {
    const transfer = new DataTransfer();
    if (pageState.file) transfer.items.add(pageState.file);
    input.files = transfer.files;
  }

  // Cleared while the dialog is open, since choosing the same path again would otherwise fire no change event.
  input.addEventListener("click", () => (input.value = ""));
  input.addEventListener("cancel", showFile);
  input.addEventListener("change", () => {
    if (!input.files.length) return showFile();
    pageState.file = input.files[0];
    onChange();
  });
  showFile();
  return input;
}

/** A browser refuses to read a file that changed on disk after it was chosen, and fetch reports that as a network error. */
export async function checkFileIsUnchanged(file) {
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new RequestError(`${file.name} has changed on disk since you chose it. Choose it again: the rest of the form is kept.`, 0, { parameters: ["file"] });
  });
}

export async function uploadFile(method, path, file) {
  await checkFileIsUnchanged(file);
  return sendFile(method, path, file, getMediaType(file));
}

/** Returns the file's columns, each {name, values}, with the values of its first rows. */
export async function previewFile(file, encoding) {
  await checkFileIsUnchanged(file);
  const sendBody = async (body) => (await sendFile("POST", buildUrl("dashboard/preview", { encoding }), body, getMediaType(file))).columns;
  const prefix = await readFirstRows(file);
  // A cut inside a nested JSON value leaves malformed JSON.
  return prefix ? sendBody(prefix).catch((error) => (error.status === 400 ? sendBody(file) : Promise.reject(error))) : sendBody(file);
}

/** Returns the first lines or array items of a large text file, decompressed, or null if the whole file is needed. */
async function readFirstRows(file) {
  const isGzipped = (await readPrefix(file.stream())).startsWith("\x1f\x8b");
  // A corrupted archive is left to the service to report.
  const text = await readPrefix(isGzipped ? file.stream().pipeThrough(new DecompressionStream("gzip")) : file.stream()).catch(() => "");
  if (text.length < PREVIEW_BYTES || BINARY_PREFIX.test(text)) return null;
  const arrayItems = JSON_ARRAY_ITEMS.exec(text)?.[0];
  const end = text.lastIndexOf("\n") + 1;
  // In UTF-16LE, the newline has a second byte.
  const rows = arrayItems ? `${arrayItems}]` : text.slice(0, end + Number(text[end] === "\0" && end % 2 === 1));
  return rows ? Uint8Array.from(rows, (character) => character.charCodeAt(0)) : null;
}

/** Returns up to PREVIEW_BYTES of `stream`, one character for each byte. */
async function readPrefix(stream) {
  const reader = stream.getReader();
  let text = "";
  for (let chunk; text.length < PREVIEW_BYTES && !(chunk = await reader.read()).done; ) {
    text += Array.from(chunk.value.subarray(0, PREVIEW_BYTES - text.length), (byte) => String.fromCharCode(byte)).join("");
  }
  await reader.cancel();
  return text;
}
