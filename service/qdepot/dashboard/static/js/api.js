// The HTTP client. The API key is stored in this tab's sessionStorage and sent only in the Authorization header.

const STORAGE_KEY = `qdepot-key:${location.pathname}`;

export const hasKey = () => STORAGE_KEY in sessionStorage;

let session = null;
let constants;

/** Whether the key may change anything. Pages offer no change otherwise. */
export const canWrite = () => Boolean(session?.can_write);

/** The constants that the pages share with the service. No page is rendered before they are loaded. */
export const getConstants = () => constants;

export async function loadSession() {
  session ??= await getJson("dashboard/session");
  constants = session.constants;
}

export function signOut() {
  session = null;
  sessionStorage.removeItem(STORAGE_KEY);
}

/** An error to show to the user. `problem` is the RFC 9457 response body; `status` is 0 if there was no response. */
export class RequestError extends Error {
  constructor(message, status = 0, problem = {}) {
    super(message);
    Object.assign(this, { status, problem });
  }
}

export function throwUnreachable() {
  throw new RequestError("The service is unreachable. Check that it is running, and try again.");
}

export async function signIn(key) {
  if (!/^[ -~]+$/.test(key)) throw new RequestError("A key has only ASCII letters, digits and punctuation.");
  session = await parseResponse(await sendRequest("GET", "dashboard/session", { key }));
  sessionStorage.setItem(STORAGE_KEY, key);
}

export function buildUrl(path, query = {}) {
  const parameters = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  return parameters.length ? `${path}?${new URLSearchParams(parameters)}` : path;
}

export const getJson = async (path, query) => parseResponse(await sendRequest("GET", buildUrl(path, query)));

/** Like `getJson`, with null for a 404. */
export const findJson = (path, query) => getJson(path, query).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

export const getText = async (path, query) => (await sendRequest("GET", buildUrl(path, query))).text();

export const sendJson = async (method, path, body) =>
  parseResponse(await sendRequest(method, path, { body: JSON.stringify(body), type: "application/json" }));

export const sendFile = async (method, path, body, type) => parseResponse(await sendRequest(method, path, { body, type }));

/** Downloads with fetch, since a plain link cannot send the Authorization header. */
export async function downloadFile(path, name) {
  const href = URL.createObjectURL(await (await sendRequest("GET", path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function sendRequest(method, path, { body, type, key = sessionStorage.getItem(STORAGE_KEY) } = {}) {
  const headers = { ...(key && { Authorization: `Bearer ${key}` }), ...(type && { "Content-Type": type }) };
  const response = await fetch(path, { method, headers, body }).catch(throwUnreachable);
  if (response.ok) return response;
  if (response.status === 401) signOut();
  const problem = await response.json().catch(() => ({}));
  throw new RequestError(problem.detail ?? `The service returned HTTP status ${response.status}.`, response.status, problem);
}

async function parseResponse(response) {
  return response.status === 204 ? null : parseJson(await response.text());
}

/** A reviver makes parsing many times slower, so it is used only if an integer has 16 digits. */
export const parseJson = (text) => JSON.parse(text, /(?<![\d.])\d{16}/.test(text) ? preserveLargeIntegers : undefined);

/** A JSON reviver that keeps unsafe integers, such as 64-bit labels, as strings. */
function preserveLargeIntegers(_, value, context) {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return isRounded ? context.source : value;
}
