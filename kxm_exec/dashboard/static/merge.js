// Updates a document in place, so that scroll positions, focus, selections and input survive.

const DECISION_DELAY_MS = 500;

/** Make the children of `current` equal to those of `next`, reusing nodes by id or by type. */
export function mergeChildren(current, next) {
  const nextIds = new Set(Array.from(next.children, (child) => child.id));
  for (const child of Array.from(current.children)) {
    if (child.id && !nextIds.has(child.id)) retireNode(child);
  }
  const nodesById = new Map(Array.from(current.children, (child) => [child.id, child]));
  let cursor = current.firstChild;
  for (const nextNode of Array.from(next.childNodes)) {
    while (cursor?.dataset?.stale) cursor = cursor.nextSibling;
    const match = nextNode.id ? nodesById.get(nextNode.id) : findMatch(cursor, nextNode);
    if (!match) {
      current.insertBefore(nextNode, cursor);
      delayDecision(nextNode);
      continue;
    }
    // Moving `match` would reset its focus and scroll position, so remove what precedes it.
    while (cursor && cursor !== match && !cursor.id) {
      cursor = cursor.nextSibling;
      (cursor?.previousSibling ?? current.lastChild).remove();
    }
    if (match === cursor) cursor = cursor.nextSibling;
    else current.insertBefore(match, cursor);
    mergeNode(match, nextNode);
  }
  while (cursor) {
    const obsoleteNode = cursor;
    cursor = cursor.nextSibling;
    retireNode(obsoleteNode);
  }
}

function findMatch(cursor, nextNode) {
  return cursor && !cursor.id && cursor.nodeName === nextNode.nodeName ? cursor : null;
}

function mergeNode(current, next) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
    return;
  }
  if (current.isEqualNode(next)) return;
  for (const name of new Set([...current.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (isClientAttribute(current, name) || value === current.getAttribute(name)) continue;
    if (value === null) current.removeAttribute(name);
    else current.setAttribute(name, value);
  }
  if (!current.hasAttribute("data-unmanaged")) mergeChildren(current, next);
}

function isClientAttribute(element, name) {
  return ["open", "disabled"].includes(name) || (element.nodeName === "FORM" && name === "aria-busy");
}

/** Remove `node`, unless it is a decision with text that the user has not submitted. */
function retireNode(node) {
  const isDecision = node.matches?.("[data-decision]");
  if (isDecision && Array.from(node.querySelectorAll("textarea")).some((field) => field.value)) {
    node.dataset.stale = "true";
  } else {
    node.remove();
  }
}

/** A click that was aimed at the previous decision must not answer its replacement. */
function delayDecision(node) {
  if (!node.matches?.("[data-decision]")) return;
  for (const button of node.querySelectorAll("button")) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), DECISION_DELAY_MS);
  }
}
