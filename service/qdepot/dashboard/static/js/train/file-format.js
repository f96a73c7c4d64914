// The fields for a text file's decimal separator and encoding.

import { h } from "../ui/dom.js";
import { createParameterField, createSelect, createTextInput } from "../ui/fields.js";

const DECIMAL_SEPARATORS = [["", "Detect"], ["point", "Point: 1.5"], ["comma", "Comma: 1,5"]];

export function createFormatFields(pageState) {
  const controls = pageState.bindAll({ decimal: createSelect(DECIMAL_SEPARATORS), encoding: createTextInput({ placeholder: "UTF-8", maxlength: 40 }) });
  return {
    controls,
    node: h("div.fields",
      createParameterField("decimal", controls.decimal),
      createParameterField("encoding", controls.encoding, "Such as cp1252, for a CSV from Excel on Windows.")),
  };
}
