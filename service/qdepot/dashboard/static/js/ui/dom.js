// Hyperscript helpers. Strings always become text nodes, so untrusted labels are never parsed as HTML.

const FOCUSABLE_SELECTOR = "a[href], button, input, select, textarea, summary, [tabindex]";

/** h("a.button", {href}, "text", child): attributes are optional, and false or null values are omitted. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return populateElement(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

/**
 * Replaces the children of `node`, and moves keyboard focus to the control with the same label. Without one, it moves to a
 * control whose `data-focus-keys` starts with one of the focused control's keys, or else to the same index.
 */
export function replaceContent(node, ...children) {
  const focused = document.activeElement;
  const focusIndex = listFocusable(node).indexOf(focused);
  node.replaceChildren(...flattenChildren(children));
  if (focusIndex >= 0) {
    const focusable = listFocusable(node);
    const findByKey = (key) => focusable.find((control) => listFocusKeys(control)[0] === key);
    const equivalent = focusable.find((control) => getLabel(control) === getLabel(focused)) ?? listFocusKeys(focused).map(findByKey).find(Boolean);
    (equivalent ?? focusable[Math.min(focusIndex, focusable.length - 1)])?.focus({ preventScroll: true });
  }
  return node;
}

/** Calls `callback` with the width of `node` whenever it changes, while the node is mounted. */
export function observeWidth(node, callback) {
  let lastWidth = 0;
  const observer = new ResizeObserver(([{ contentRect: { width } }]) => {
    if (!node.isConnected) return lastWidth && observer.disconnect();
    // In the next frame, since a resize inside an observer's callback is an error.
    if (width && width !== lastWidth) requestAnimationFrame(() => callback(width));
    lastWidth = width;
  });
  observer.observe(node);
  return node;
}

const listFocusable = (node) => [...node.querySelectorAll(FOCUSABLE_SELECTOR)].filter((control) => control.checkVisibility());
const listFocusKeys = (control) => control.dataset.focusKeys?.split(" ") ?? [];
const getLabel = (control) => `${control.tagName} ${control.ariaLabel ?? (control.labels?.[0] ?? control).textContent}`;

function populateElement(node, classes, rest) {
  node.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value ?? "");
    else if (isPresent(value)) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...flattenChildren(rest));
  return node;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;
const flattenChildren = (children) => children.flat(Infinity).filter(isPresent);
