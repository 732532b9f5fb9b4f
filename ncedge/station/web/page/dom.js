// Whatever the station sends is set as text, never as markup.
export const $ = id => document.getElementById(id);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Leaves equal text alone, so that a screen reader does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Run `work` again and again, with a pause after each run. */
export async function repeat(pauseMs, work) {
  try {
    await work();
  } finally {
    setTimeout(repeat, pauseMs, pauseMs, work);
  }
}
