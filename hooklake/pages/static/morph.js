// Brings an element in line with a newer copy of it, and changes only what differs.

// These attributes are the reader's own doing.
const READERS = new Set(["open", "hidden"]);

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

const isInUse = (node) => node.contains(document.activeElement) || isSelected(node);

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data && !isSelected(old)) old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (READERS.has(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  // Children are paired by their ids, and those without one by their tags, in order.
  const keyOf = (node) => node.id || node.nodeName;
  const unpaired = Map.groupBy(old.childNodes, keyOf);
  // Rows are not sorted again while the reader is among them.
  const keepsOrder = old.nodeName === "TBODY" && (isInUse(old) || old.getBoundingClientRect().top < 0);
  let previous = null;
  for (const child of [...fresh.childNodes]) {
    const pair = unpaired.get(keyOf(child))?.shift();
    const place = previous ? previous.nextSibling : old.firstChild;
    if (!pair) old.insertBefore(child, place);
    else {
      morph(pair, child);
      if (pair !== place && !keepsOrder && !isInUse(pair)) old.insertBefore(pair, place);
    }
    previous = pair ?? child;
  }
  for (const left of [...unpaired.values()].flat()) {
    if (!isInUse(left)) left.remove();
  }
}
