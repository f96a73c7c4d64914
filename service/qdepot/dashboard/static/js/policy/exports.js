import { buildUrl, downloadFile } from "../api.js";
import { createButton, createErrorBox } from "../ui/actions.js";
import { h } from "../ui/dom.js";
import { renderCard } from "../ui/layout.js";

const FORMATS = { csv: "CSV", json: "JSON", npz: "NumPy" };

export function renderExportCard({ policy, version }) {
  const errors = createErrorBox();
  const downloadTable = (format) => downloadFile(buildUrl(`policy/${policy}/table`, { version, format }), `${policy}-v${version}.${format}`);
  return renderCard("Export the table", null,
    h("div.row", Object.entries(FORMATS).map(([format, text]) => createButton(text, errors, () => downloadTable(format)))), errors);
}
