// State that belongs to one entry of the browser's history, such as a form's values or a list's position.
// It is stored in this tab's sessionStorage, so it survives Back, a refresh and a reload.

const STORAGE_PREFIX = `qdepot-page:${location.pathname}:`;
const statesById = new Map();

class PageState {
  #values;
  /** The chosen file, which sessionStorage cannot hold. */
  file = null;

  constructor(id) {
    this.id = id;
    this.#values = new Map(JSON.parse(sessionStorage.getItem(STORAGE_PREFIX + id)));
  }

  get isEmpty() {
    return this.#values.size === 0;
  }

  get(key) {
    return this.#values.get(key);
  }

  set(key, value) {
    this.#values.set(key, value);
    this.#save();
  }

  copyFrom(other) {
    [this.#values, this.file] = [structuredClone(other.#values), other.file];
    this.#save();
  }

  /** Restores the value of `control`, and saves it on each change. */
  bind(key, control) {
    const property = control.type === "checkbox" ? "checked" : "value";
    const isOffered = (value) => !control.options || [...control.options].some((option) => option.value === value);
    if (this.#values.has(key) && isOffered(this.get(key))) control[property] = this.get(key);
    control.addEventListener("input", () => this.set(key, control[property]));
    return control;
  }

  /** Binds each of `controls`, an object, under its name. */
  bindAll(controls, keyPrefix = "") {
    for (const [name, control] of Object.entries(controls)) this.bind(keyPrefix + name, control);
    return controls;
  }

  #save() {
    try {
      sessionStorage.setItem(STORAGE_PREFIX + this.id, JSON.stringify([...this.#values]));
    } catch (error) {
      // Over the quota, the state lasts until the next reload.
      if (error.name !== "QuotaExceededError") throw error;
    }
  }
}

/** Returns the state with this `id`, by default that of the current history entry. */
export function getPageState(id = getEntryId()) {
  if (!statesById.has(id)) statesById.set(id, new PageState(id));
  return statesById.get(id);
}

export function clearPageStates() {
  statesById.clear();
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(STORAGE_PREFIX)) sessionStorage.removeItem(key);
}

function getEntryId() {
  if (!history.state?.entryId) history.replaceState({ entryId: crypto.getRandomValues(new Uint32Array(2)).join("-") }, "");
  return history.state.entryId;
}
