// Changing the product takes two steps: choosing one, and confirming.
import { call } from "./api.js";
import { $, make } from "./dom.js";

function choose(name) {
  $("confirm").textContent = `Change to ${name}`;
  $("confirm").disabled = false;
  $("confirm").onclick = async () => {
    try {
      await call(`v1/bundles/${encodeURIComponent(name)}/select`, { method: "POST" });
      $("changeover").close();
    } catch (error) {
      $("changeover-problem").textContent = `The change failed: ${error.message}.`;
    }
  };
}

export function openChangeover({ product, products }) {
  $("choices").replaceChildren(...products.map(name => make(
    "label",
    {},
    make("input", { type: "radio", name: "product", onchange: () => choose(name) }),
    name === product ? `${name} (now)` : name,
  )));
  Object.assign($("confirm"), { textContent: "Change", disabled: true });
  $("changeover-problem").textContent = "";
  $("changeover").showModal();
}
