// Building a page. Children are appended as text or as elements, never as markup.
export const $ = id => document.getElementById(id);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function makeSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Leaves equal text alone, so that a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Leaves the same children alone, so that they keep the focus. */
export function setChildren(element, children) {
  const shown = element.children;
  if (shown.length !== children.length || children.some((child, index) => child !== shown[index])) element.replaceChildren(...children);
}

/** Run `work` again and again, with a pause after each run. */
export async function repeat(pauseMs, work) {
  try {
    await work();
  } finally {
    setTimeout(repeat, pauseMs, pauseMs, work);
  }
}
