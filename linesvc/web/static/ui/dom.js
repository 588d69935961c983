// DOM construction. Strings become text nodes, so user input is never parsed as HTML.

/**
 * Hyperscript: h("tag.class1.class2", { optional properties }, ...children). The default tag is div.
 * @template {string} S
 * @param {S} selector
 * @param {Child | Properties<ElementOf<S>>} [properties]
 * @param {Child[]} children
 * @returns {ElementOf<S>}
 */
export function h(selector, properties, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = /** @type {any} */ (document.createElement(tag || "div"));
  element.classList.add(...classNames);
  if (properties?.constructor !== Object)
    return setChildren(element, /** @type {Child} */ (properties), children);
  for (const [key, value] of Object.entries(properties)) {
    if (key === "style") Object.assign(element.style, value);
    else if (value != null) element[key] = value;
  }
  return setChildren(element, children);
}

/**
 * Flattens nested arrays and skips falsy children other than 0. Nodes that are already children stay attached,
 * which preserves their focus, scroll position and a tap in progress.
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function setChildren(element, ...children) {
  const nodes = /** @type {unknown[]} */ (children)
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(`${child}`)));
  const keptNodes = new Set(nodes);
  for (const node of [...element.childNodes]) if (!keptNodes.has(node)) node.remove();
  let nextNode = element.firstChild;
  for (const node of nodes) {
    if (node === nextNode) nextNode = nextNode.nextSibling;
    else element.insertBefore(node, nextNode);
  }
  return element;
}

/**
 * Returns a function that calls `render` only when its arguments change, and otherwise returns the previous
 * nodes. With `setChildren`, polling then leaves unchanged parts of a view alone.
 * @template {unknown[]} A
 * @template R
 * @param {(...args: A) => R} render
 * @returns {(...args: A) => R}
 */
export function memoizeRender(render) {
  /** @type {{ key: string, result: R } | undefined} */
  let cached;
  return (...args) => {
    const key = JSON.stringify(args);
    if (key !== cached?.key) cached = { key, result: render(...args) };
    return cached.result;
  };
}

/**
 * `memoizeRender` for each item of a list.
 * @template T, R
 * @param {(item: T) => R} renderItem
 * @returns {(items: T[]) => R[]}
 */
export function memoizeItems(renderItem) {
  /** @type {Map<string, R>} */
  let cache = new Map();
  return (items) => {
    const previousCache = cache;
    cache = new Map();
    for (const item of items) {
      const key = JSON.stringify(item);
      cache.set(key, previousCache.get(key) ?? renderItem(item));
    }
    return [...cache.values()];
  };
}

/** Returns an element of index.html. @param {string} selector */
export const getPageElement = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
