// The report's scripts are joined into one, in the order that report.py gives, so that it stays one file.
const $ = id => document.getElementById(id);
const DATA = JSON.parse($("data").textContent);

/** Children are appended as text or as elements, never as markup. */
function make(tag, attributes, ...children) {
  const element = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
