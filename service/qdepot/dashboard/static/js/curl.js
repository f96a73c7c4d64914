// Formats requests as curl commands. User-provided text is quoted for a POSIX shell.

import { hasKey } from "./api.js";

const quoteArgument = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function formatCurlCommand(path, body) {
  const url = new URL(path, location.href).href.replaceAll("%2C", ",");
  const authorization = hasKey() && `-H "Authorization: Bearer $QDEPOT_KEY"`;
  return ["curl", authorization, quoteArgument(url), body && `\\\n  -d ${quoteArgument(JSON.stringify(body))}`].filter(Boolean).join(" ");
}
