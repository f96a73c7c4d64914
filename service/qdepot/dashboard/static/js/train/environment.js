// The training source for an environment. Its controls are generated from the JSON Schema of its arguments.

import { formatIdentifier } from "../format.js";
import { h, replaceContent } from "../ui/dom.js";
import { createDisclosure, createField, createNumberInput, createSelect, createTextInput, readJson, readValue } from "../ui/fields.js";
import { createBinsField } from "./bins.js";

export function createEnvironmentSource(pageState, initialRequest, envs) {
  const envSelect = pageState.bind("env", createSelect(envs.map(({ id }) => [id, id]), initialRequest.env ?? "Gridworld-v0", { onchange: showArguments }));
  const details = h("div.stack");
  let controls, bins;

  function showArguments() {
    const env = envs.find(({ id }) => id === envSelect.value);
    const provided = env.id === initialRequest.env ? initialRequest : {};
    controls = Object.entries(env.arguments.properties ?? {}).map(([name, schema]) => createArgumentField(name, schema, provided.env_args?.[name]));
    for (const { name, control } of controls) pageState.bind(`${env.id}:arguments:${name}`, control);
    bins = env.continuous === false ? null : createBinsField(pageState, `${env.id}:bins`, provided.bins, env.default_bins);
    bins?.setFeatureNames(env.state_names);
    replaceContent(details,
      h("p.muted", env.description),
      h("div.fields", controls.map(({ node }) => node)),
      bins && createDisclosure("Bins", bins.hasValue(), bins.node));
  }

  showArguments();
  return {
    node: h("div.stack", createField("Environment", envSelect), details),
    getFields() {
      const provided = controls.map(({ name, getValue }) => [name, getValue()]).filter(([, value]) => value !== undefined);
      return { env: envSelect.value, env_args: provided.length ? Object.fromEntries(provided) : undefined, bins: bins?.getValue() };
    },
  };
}

/** `getValue()` returns undefined while the argument has its default value. */
function createArgumentField(name, declared, provided) {
  const schema = { ...declared.anyOf?.find(({ type }) => type !== "null"), ...declared };
  const [control, getValue] = createControl(schema, provided, formatIdentifier(name));
  const getNonDefaultValue = () => (JSON.stringify(getValue()) === JSON.stringify(schema.default) ? undefined : getValue());
  return { name, control, node: createField(formatIdentifier(name), control, schema.description?.replaceAll("`", "")), getValue: getNonDefaultValue };
}

function createControl(schema, provided, label) {
  const value = provided ?? schema.default;
  let control;
  if (schema.type === "boolean") {
    control = h("input", { type: "checkbox", checked: Boolean(value) });
    return [control, () => control.checked];
  }
  if (schema.enum) {
    control = createSelect(schema.enum.map((choice) => [choice, choice]), value);
    return [control, () => schema.enum[control.selectedIndex]];
  }
  if (schema.items?.type === "string") {
    control = h("textarea", { rows: 6, spellcheck: "false", wrap: "off" }, value?.join("\n"));
    return [control, () => readValue(control)?.split(/\s*\n\s*/)];
  }
  if (["number", "integer", "string"].includes(schema.type)) {
    const limits = { min: schema.minimum, max: schema.maximum };
    control = (schema.type === "string" ? createTextInput : createNumberInput)({ ...limits, value: provided, placeholder: schema.default });
    return [control, () => readValue(control)];
  }
  control = createTextInput({ value: JSON.stringify(provided), placeholder: JSON.stringify(schema.default) });
  return [control, () => readJson(control, label)];
}
