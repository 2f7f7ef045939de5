// Every piece of text reaches the page as a text node, so no name can become markup.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Leaves the element alone unless its content changed, which keeps focus and selected text. */
export function show(id, ...children) {
  const target = byId(id);
  const fresh = filled(target.cloneNode(false), {}, children);
  if (!fresh.isEqualNode(target)) target.replaceChildren(...fresh.childNodes);
}

/** A stretch of a bar. The content security policy allows styles to be set only this way. */
export function stretch(kind, share) {
  const node = html("span", { class: kind });
  node.style.width = `${(100 * Math.min(Math.max(share, 0), 1)).toFixed(1)}%`;
  return node;
}
