// Elements are built without markup, so that what users named stays text. They are redrawn in place, so that the
// focus and a selection last.

/** Those in `attributes` that are false are left out. A `data-key` says which old element a new one stands for. */
export function element(tag, attributes = "", ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (value !== false && value !== "") node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child !== ""));
  return node;
}

export const dot = (colour, dashed = false) => element("span", `dot colour-${colour}${dashed ? " dashed" : ""}`);

export const $ = (id) => document.getElementById(id);

const kind = (node) => `${node.nodeName} ${node.dataset?.key}`;

/** Makes the children of `parent` like `wanted`. Selected text is left as it is, unless this is `urgent`. */
export function show(parent, wanted, urgent = false) {
  const old = Map.groupBy(parent.childNodes, kind);
  const nodes = wanted.filter((node) => node !== "").map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const node = old.get(kind(fresh))?.shift();
    if (node) update(node, fresh, urgent);
    return node ?? fresh;
  });
  for (const node of [...old.values()].flat()) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function update(node, fresh, urgent) {
  if (node instanceof Text) {
    const selected = !getSelection().isCollapsed && getSelection().containsNode(node, true);
    if (node.data !== fresh.data && (urgent || !selected)) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  if (node instanceof HTMLInputElement) node.checked = fresh.checked;
  show(node, [...fresh.childNodes], urgent);
}
